// A stream handler that emits as many elements as the first of its input says, by way of shared memory.
#include "pinring.cuh"

using namespace pinring;

struct Counts {
    u32 messages, entries;
};

__device__ u32 spread(const u32* input, u32 len, u32* output, u32 room, Counts* counts) {
    extern __shared__ u32 staged[];
    if ((u64(input) | u64(output)) % 16) __trap();
    u32 before = counts->messages, count = len ? input[0] % (room + 1) : 0;
#pragma unroll 1
    for (u32 k = threadIdx.x; k < len; k += blockDim.x) staged[len - 1 - k] = input[k];
    __syncthreads();
#pragma unroll 1
    for (u32 k = threadIdx.x; k < count; k += blockDim.x) output[k] = staged[k % len] + before;
    if (threadIdx.x == blockDim.x - 1) counts->messages = before + 1;
    atomicAdd(&counts->entries, 1);
    return count;
}

PINRING_STREAM_HANDLER(spread, u32, u32, Counts)
