// The soak's kernels. Their results depend on the launch configuration, so a launch that runs with
// another launch's options gives a wrong value. kernels.rs computes the same results on the CPU.

// Waits for earlier kernels, as a programmatic launch must. Then sleeps for `microseconds`, so that
// any work that fails to wait for this kernel overtakes it.
__device__ void wait_and_sleep(unsigned microseconds) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    for (unsigned slept = 0; slept < microseconds; slept += 50) __nanosleep(50000);
}

// Mixes the shared memory, the cluster size, the grid and the block size into one number.
__device__ unsigned hash_of_launch() {
    unsigned shared_bytes, blocks_per_cluster = 1;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
#if HAS_CLUSTERS
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks_per_cluster));
#endif
    return shared_bytes % 251 + 17 * blocks_per_cluster + 5 * gridDim.x + blockDim.x;
}

#define FOR_EACH(i, n) \
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

__device__ void transform_bytes(unsigned char* to, unsigned n, unsigned amount,
                                unsigned microseconds) {
    wait_and_sleep(microseconds);
    amount += hash_of_launch();
    FOR_EACH(i, n) to[i] = 3 * to[i] + amount;
}

struct Job {
    unsigned char amount;
    unsigned len, microseconds;
};

__global__ void transform_job(unsigned char* to, Job job) {
    transform_bytes(to, job.len, job.amount, job.microseconds);
}

extern "C" {

__global__ void transform(unsigned char* to, unsigned n, unsigned amount, unsigned microseconds) {
    transform_bytes(to, n, amount, microseconds);
}

#if HAS_CLUSTERS
__global__ void __cluster_dims__(4, 1, 1)
transform_in_clusters_of_4(unsigned char* to, unsigned n, unsigned amount, unsigned microseconds) {
    transform_bytes(to, n, amount, microseconds);
}
#endif

__global__ void combine(unsigned char* to, const unsigned char* from, unsigned n, unsigned amount,
                        unsigned microseconds) {
    wait_and_sleep(microseconds);
    amount += hash_of_launch();
    FOR_EACH(i, n) to[i] = 3 * to[i] + from[i] + amount;
}

__global__ void count_down(unsigned* counter) { *counter -= 1; }

}
