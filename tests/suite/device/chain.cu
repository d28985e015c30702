// A call handler whose reply depends on the whole request, and on every request before it.
#include "pinring.cuh"

using namespace pinring;

struct Request {
    // If not null, the handler first waits until this is not zero.
    const volatile u32* gate;
    // Elements to square in place.
    View<u32> data;
    u64 values[5];
};

struct Reply {
    u64 words[8];
};

__device__ Carry chain(const Request& request, Reply& reply, u64* history) {
    u32 lane = threadIdx.x % 32;
    for (u32 polls = 0; request.gate && *request.gate == 0 && polls < 5000000; polls++) __nanosleep(100);
#pragma unroll 1
    for (u64 k = lane; k < request.data.len; k += 32) request.data[k] *= request.data[k];

    if (lane < 8) reply.words[lane] = request.values[lane % 5] * (lane + 1) + *history;
    __syncwarp();
    // Not lane 0, which is the one that passes the turn on.
    if (lane == 31) *history = *history * 31 + request.values[0];
    return request.data.len ? Carry::EarlierWrites : Carry::Value;
}

PINRING_CALL_HANDLER(chain, Request, Reply, u64)
