// Whole kernels on the device library. Both run once.
#include "work.cuh"

using pinring::Status;

// The grid's threads take turns at the numbers from 1 to `count`, and emit an event for each.
extern "C" __global__ void emit_events(pinring::Life life, pinring::SlotsOut<Event> events, u32 count) {
    if (!life.enter()) return;
    u32 threads = gridDim.x * blockDim.x;
    for (u64 number = blockIdx.x * blockDim.x + threadIdx.x + 1; number <= count; number += threads) {
        if (events.emit({number, ~number}) != Status::Done) break;
    }
    events.grid_close();
}

// One warp sends back each value of the signal.
extern "C" __global__ void acknowledge(pinring::Life life, pinring::Signal signal, pinring::WordsOut<u64> seen) {
    if (!life.enter()) return;
    u64 value = 0;
    while (signal.wait(value) == Status::Done && seen.send(value) == Status::Done) {}
}
