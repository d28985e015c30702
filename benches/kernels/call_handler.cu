// The call handler of answer.ptx, in CUDA C++.
#include "work.cuh"

static __device__ pinring::Carry answer_call(const Words& request, Words& reply, void*) {
    add_sum(request, reply);
    return pinring::Carry::Value;
}

PINRING_CALL_HANDLER(answer_call, Words, Words, void)
