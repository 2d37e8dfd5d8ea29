// The soak's kernels. What they compute depends on the shape of the launch, so a launch that runs
// with another launch's options gives a wrong value.

// Waits for earlier kernels, as a programmatic launch must, and then for `microseconds`, so that
// work which fails to wait for this kernel overtakes it.
__device__ void start(unsigned microseconds) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    for (unsigned slept = 0; slept < microseconds; slept += 50) __nanosleep(50000);
}

__device__ unsigned shape_of_launch() {
    unsigned shared_bytes, blocks_per_cluster = 1;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
#if HAS_CLUSTERS
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks_per_cluster));
#endif
    return shared_bytes % 251 + 17 * blocks_per_cluster + 5 * gridDim.x + blockDim.x;
}

#define FOR_EACH(i, n) \
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

__device__ void stir_bytes(unsigned char* to, unsigned n, unsigned amount, unsigned microseconds) {
    start(microseconds);
    amount += shape_of_launch();
    FOR_EACH(i, n) to[i] = 3 * to[i] + amount;
}

extern "C" {

__global__ void stir(unsigned char* to, unsigned n, unsigned amount, unsigned microseconds) {
    stir_bytes(to, n, amount, microseconds);
}

#if HAS_CLUSTERS
__global__ void __cluster_dims__(4, 1, 1)
stir_in_clusters_of_4(unsigned char* to, unsigned n, unsigned amount, unsigned microseconds) {
    stir_bytes(to, n, amount, microseconds);
}
#endif

__global__ void mix(unsigned char* to, const unsigned char* from, unsigned n, unsigned amount,
                    unsigned microseconds) {
    start(microseconds);
    amount += shape_of_launch();
    FOR_EACH(i, n) to[i] = 3 * to[i] + from[i] + amount;
}

__global__ void count_down(unsigned* counter) { *counter -= 1; }

}
