extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__device__ unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Adds `values` to `sum`, and takes `ns` nanoseconds if that is longer.
extern "C" __global__ void consume(const unsigned* values, unsigned* sum, unsigned n, unsigned ns) {
    unsigned long long end = now() + ns;
    unsigned own = 0;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        own += values[i];
    }
    atomicAdd(sum, own);
    while (now() < end) {}
}

extern "C" __global__ void linger(char* byte, unsigned ns) {
    unsigned long long end = now() + ns;
    while (now() < end) __nanosleep(1000);
    *byte = 1;
}

extern "C" __global__ void blend(float a, const float* x, const float* y, float* z) {
    z[threadIdx.x] = a * x[threadIdx.x] + y[threadIdx.x];
}
