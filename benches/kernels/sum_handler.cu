// A stream handler that sends back the sum of each slot's 32-bit words.
//
// Assumes a block of 256 threads, and messages that are a multiple of 16 bytes long.
#include "work.cuh"

constexpr u32 THREADS = 256, WARPS = THREADS / 32;

static __device__ u32 sum_slot(const unsigned char* bytes, u32 len, u32* total, u32, void*) {
    __shared__ u32 of_warps[WARPS];
    const uint4* quads = reinterpret_cast<const uint4*>(bytes);
    u32 sum = 0;
#pragma unroll 1
    for (u32 k = threadIdx.x; k < len / sizeof(uint4); k += THREADS) {
        uint4 quad = quads[k];
        sum += quad.x + quad.y + quad.z + quad.w;
    }
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (u32 warp = 1; warp < WARPS; warp++) sum += of_warps[warp];
        *total = sum;
    }
    return 1;
}

PINRING_STREAM_HANDLER(sum_slot, unsigned char, u32, void)
