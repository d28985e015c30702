// A call handler on bytes, whose state is the sizes of its request and its reply. It does not declare
// them: calls.rs links it with a module that does.
#include "pinring.cuh"

using namespace pinring;

extern "C" __device__ Carry pinring_call_handler(const unsigned char* request, unsigned char* reply, const u32* sizes) {
    u32 digest = 0;
#pragma unroll 1
    for (u32 k = 0; k < sizes[0]; k++) digest = digest * 3 + request[k];
#pragma unroll 1
    for (u32 k = threadIdx.x % 32; k < sizes[1]; k += 32) reply[k] = digest + k;
    return Carry::Value;
}
