// The kernels that the benchmarks launch.

extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

// Reads the device's clock, in nanoseconds.
__device__ unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Adds `n` values to `sum`, and then spins until it has run for at least `ns` nanoseconds.
extern "C" __global__ void slow_sum(const unsigned* values, unsigned* sum, unsigned n,
                                    unsigned ns) {
    unsigned long long end = now() + ns;
    unsigned partial = 0;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        partial += values[i];
    }
    atomicAdd(sum, partial);
    while (now() < end) {}
}

// Sleeps for `ns` nanoseconds, and then sets `byte` to 1.
extern "C" __global__ void sleep_then_set(char* byte, unsigned ns) {
    unsigned long long end = now() + ns;
    while (now() < end) __nanosleep(1000);
    *byte = 1;
}

// Computes one element for each thread of a single block.
extern "C" __global__ void blend(float a, const float* x, const float* y, float* z) {
    z[threadIdx.x] = a * x[threadIdx.x] + y[threadIdx.x];
}

// As `blend`, for a programmatic launch: it lets the next kernel start, and waits for the one before.
extern "C" __global__ void blend_early(float a, const float* x, const float* y, float* z) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    z[threadIdx.x] = a * x[threadIdx.x] + y[threadIdx.x];
}

// Changes every element of `count` pages, `passes` times over. The blocks take the pages in turn.
extern "C" __global__ void update_pages(unsigned* const* pages, unsigned count, unsigned page_len,
                                        unsigned passes) {
    for (unsigned pass = 0; pass < passes; pass++) {
        for (unsigned page = blockIdx.x; page < count; page += gridDim.x) {
            for (unsigned i = threadIdx.x; i < page_len; i += blockDim.x) pages[page][i] += pass + 1;
        }
    }
}
