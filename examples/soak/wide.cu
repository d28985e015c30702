// The soak test's wide handler, for a block or a grid. It has a file of its own, because only the
// wide loop has the grid's barrier.
#include "pinring.cuh"
using namespace pinring;

constexpr u32 WORDS = 389;

struct Page {
    u64 words[WORDS];
};

struct Model {
    u64 salt, passed[32];
};

// A reply with the wrong salt shows that a block missed the hook, after a launch or a swap.
__shared__ u64 salt;

static __device__ void set_up(Model* model) {
    if (threadIdx.x == 0) salt = model->salt;
}
PINRING_SETUP_HOOK(set_up, Model)

// The blocks pass each other the request's first words, and then write the reply between them.
static __device__ Carry turn(const Page& request, Page& reply, Model* model) {
    u32 rank = blockIdx.x + gridDim.x * threadIdx.x;
    if (rank < 32) model->passed[rank] = request.words[rank];
    grid_sync();
#pragma unroll 1
    for (u32 k = rank; k < WORDS; k += gridDim.x * blockDim.x) {
        reply.words[k] = request.words[WORDS - 1 - k] ^ model->passed[k % 32] ^ salt;
    }
    return Carry::Value;
}
PINRING_WIDE_HANDLER(turn, Page, Page, Model)
