// The kernels that most tests share. A kernel with a `microseconds` parameter sleeps for that long
// before it accesses memory, so that work which fails to wait for the kernel overtakes it.

#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

__device__ unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Sleeps until the device's clock has advanced by `microseconds`.
__device__ void delay(unsigned microseconds) {
    unsigned long long end = now() + 1000ull * microseconds;
    while (now() < end) __nanosleep(100000);
}

// An argument with pointers inside it, which the library cannot see unless a launch declares them.
struct Table {
    const unsigned* from;
    unsigned* to;
    double scale;
};

__constant__ unsigned constants[4] = {1, 2, 3, 4};
__device__ unsigned counter;

extern "C" {

__global__ void add(unsigned* values, unsigned amount, unsigned n) {
#if __CUDA_ARCH__ >= 900
    // Some tests make this a programmatic launch.
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (INDEX < n) values[INDEX] += amount;
}

__global__ void slow_fill(unsigned* to, unsigned value, unsigned n, unsigned microseconds) {
    delay(microseconds);
    if (INDEX < n) to[INDEX] = value;
}

__global__ void slow_copy(const unsigned* from, unsigned* to, unsigned n, unsigned microseconds) {
    delay(microseconds);
    if (INDEX < n) to[INDEX] = from[INDEX];
}

__global__ void read_constants(unsigned* to, unsigned microseconds) {
    delay(microseconds);
    to[threadIdx.x] = constants[threadIdx.x];
}

__global__ void count(unsigned microseconds) {
    delay(microseconds);
    atomicAdd(&counter, 1);
}

__global__ void through_table(Table table, unsigned microseconds) {
    delay(microseconds);
    table.to[INDEX] = table.from[INDEX] * table.scale;
}

// Sums arguments of many sizes, to check that each one is passed at the right offset.
__global__ void mixed(double* to, char a, double b, short c, bool d, float e, const int* maybe) {
    *to = a + b + c + d + e + (maybe ? *maybe : -1000);
}

// Each thread writes its position in the grid as the decimal digits zyx.
__global__ void coordinates(unsigned* to) {
    unsigned x = INDEX, y = blockIdx.y * blockDim.y + threadIdx.y;
    unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
    to[(z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x] = 100 * z + 10 * y + x;
}

// One block reverses `n` values through dynamic shared memory.
__global__ void reverse(unsigned* values, unsigned n) {
    extern __shared__ unsigned staged[];
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) staged[i] = values[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) values[i] = staged[n - 1 - i];
}

__global__ void fault() { __trap(); }

}
