#include "pinring.cuh"

// Every thread waits until the signal is not zero, and writes down what it saw.
extern "C" __global__ void wait(pinring::Life life, pinring::Signal signal, pinring::View<pinring::u64> seen) {
    pinring::u64 value = 0;
    if (life.enter() && signal.wait(value) == pinring::Status::Done) seen[blockIdx.x * blockDim.x + threadIdx.x] = value;
}
