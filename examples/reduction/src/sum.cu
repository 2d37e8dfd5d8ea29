// Adds the first `len` values to `*total`. A block must have THREADS threads, a power of two.
extern "C" __global__ void sum(const int* values, size_t len, long long* total) {
    __shared__ long long partial[THREADS];
    unsigned t = threadIdx.x;
    partial[t] = 0;
    for (size_t i = blockIdx.x * THREADS + t; i < len; i += gridDim.x * THREADS) {
        partial[t] += values[i];
    }
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (t < half) partial[t] += partial[t + half];
    }
    if (t == 0) atomicAdd((unsigned long long*)total, partial[0]);
}
