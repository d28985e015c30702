// The soak test's kernels. All but `churn` park, so what they must remember is in device memory.
#include "pinring.cuh"
using namespace pinring;

// A numbered message whose other words follow from its number.
struct Note {
    u64 words[5];
};

struct Event {
    u64 thread, number;
};

// Counts the calls in its state, and adds that count to every word.
static __device__ Carry count_calls(const Note& request, Note& answer, u64* calls) {
    if (threadIdx.x % 32 == 0) {
        for (u32 k = 0; k < 5; k++) answer.words[k] = request.words[k] + *calls;
        ++*calls;
    }
    return Carry::Value;
}
PINRING_CALL_HANDLER(count_calls, Note, Note, u64)

// One warp sends every note back.
extern "C" __global__ void echo_words(Life life, WordsIn<Note> in, WordsOut<Note> out) {
    if (!life.enter()) return;
    for (Note note; out.room() == Status::Done && in.recv(note) == Status::Done;) out.send(note);
}

// Every block reports each value of the signal that it sees.
extern "C" __global__ void report_signal(Life life, Signal signal, SlotsOut<Event> out, View<u64> reported) {
    if (!life.enter()) return;
    for (u64 value = reported[blockIdx.x]; signal.wait(value) == Status::Done;) {
        Slot<Event> slot = out.block_reserve(1);
        if (!slot) return;
        if (threadIdx.x == 0) slot[0] = {blockIdx.x, value}, reported[blockIdx.x] = value;
        out.block_publish(slot, 1);
    }
}

// Every thread emits numbered events until it is stopped.
extern "C" __global__ void emit_events(Life life, SlotsOut<Event> out, View<u64> emitted) {
    if (!life.enter()) return;
    u64 thread = blockIdx.x * blockDim.x + threadIdx.x;
    while (out.emit({thread, emitted[thread]}) == Status::Done) {
        emitted[thread]++;
        if (life.must_yield()) return;
    }
}

// Keeps the multiprocessors and device memory busy for a moment.
extern "C" __global__ void churn(View<u32> memory) {
    for (u64 k = blockIdx.x * blockDim.x + threadIdx.x; k < memory.len; k += gridDim.x * blockDim.x) {
        u32 value = memory[k];
        for (u32 step = 0; step < 64; step++) value = (value ^ value >> 15) * 2654435761u + step;
        memory[k] = value;
    }
}
