// Replaces each number with how many Collatz steps take it to 1. It knows nothing of pinring.
extern "C" __global__ void collatz(unsigned* numbers, unsigned len) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, steps = 0;
    if (index >= len) return;
    for (unsigned long long n = numbers[index]; n > 1 && steps < 1000; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    numbers[index] = steps;
}
