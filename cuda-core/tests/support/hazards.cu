// Kernels that each have a planted bug, unless `fixed` is true. `hazards.rs` lists their launches
// and their results. A comment `@name` marks a line that the report for that kernel must name.
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
namespace cg = cooperative_groups;

#define KERNEL(name) extern "C" __global__ void name(unsigned* x, const unsigned* in, bool fixed)
#define T threadIdx.x
#define B blockIdx.x

// Shared memory.

KERNEL(reverse) {
    __shared__ unsigned s[64];
    s[T] = in[T];  // @reverse
    if (fixed) __syncthreads();
    x[T] = s[63 - T];  // @reverse
}

KERNEL(reuse_tile) {
    __shared__ unsigned s[64];
    unsigned sum = 0;
    for (int tile = 0; tile < 4; tile++) {
        s[T] = in[64 * tile + T];  // @reuse_tile
        __syncthreads();
        sum += s[63 - T];  // @reuse_tile
        if (fixed) __syncthreads();
    }
    x[T] = sum;
}

KERNEL(swap_in_warp) {
    __shared__ unsigned char s[32];
    s[T] = in[T];  // @swap_in_warp
    if (fixed) __syncwarp();
    x[T] = s[T ^ 1];  // @swap_in_warp
}

KERNEL(half_warps) {
    __shared__ unsigned s[32];
    s[T] = in[T];  // @half_warps
    __syncwarp(T < 16 ? 0xffff : 0xffff0000);
    x[T] = s[T ^ (fixed ? 8 : 16)];  // @half_warps
}

// Lane 0 hands a value to lane 2 by way of lane 1, and then lane 2 hands it to the next warp.
KERNEL(relay) {
    __shared__ unsigned s;
    if (T == 0) s = in[9];  // @relay
    if (T < 2 && fixed) __syncwarp(0b011);
    if (T == 1 || T == 2) __syncwarp(0b110);
    if (T == 2) __threadfence_block(), atomicExch(x + 100, 1);
    if (T != 32) return;
    while (atomicAdd(x + 100, 0) == 0) {}
    __threadfence_block();
    x[0] = *(volatile unsigned*)&s;  // @relay
}

// Warp 0 hands values to warp 1. Warp 2 takes no part in the barrier.
KERNEL(named_barrier) {
    __shared__ unsigned s[32];
    if (T < 32) {
        if (!fixed) asm volatile("bar.arrive 1, 64;" ::: "memory");
        s[T] = in[T];  // @named_barrier
        if (fixed) asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else if (T < 64) {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        x[T - 32] = s[63 - T];  // @named_barrier
    }
}

KERNEL(barrier_object) {
    __shared__ unsigned s[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (T == 0) init(&barrier, 64);
    __syncthreads();
    s[T] = in[T];  // @barrier_object
    auto token = barrier.arrive();
    if (fixed) barrier.wait(cuda::std::move(token));
    x[T] = s[63 - T];  // @barrier_object
}

// Every thread writes the flag and then reads it, which is sound only if all write the same value.
KERNEL(same_value) {
    __shared__ unsigned flag[2];
    flag[in[0]] = fixed ? 7 : T / 32;  // @same_value
    x[0] = max(flag[in[1] - 1], 7);
}

// The first read is a guess, which needs no barrier. The second is of the result.
KERNEL(shared_maximum) {
    __shared__ unsigned highest;
    if (T == 0) highest = 0;
    __syncthreads();
    if (in[T] > highest) atomicMax(&highest, in[T]);  // @shared_maximum
    if (fixed) __syncthreads();
    x[T] = highest;  // @shared_maximum
}

// A vector overlaps the elements of three threads, which is sound only if it has the same values.
KERNEL(overlapping_vector) {
    if (T < 3) x[T] = in[T] + 1;  // @overlapping_vector
    if (T == 32) *(uint4*)x = {1, fixed ? 2u : 9u, 3, 4};  // @overlapping_vector
}

// A barrier for the grid that needs no cooperative launch, because all blocks are resident.
KERNEL(resident_blocks) {
    x[B] = in[B];  // @resident_blocks
    if (fixed) __threadfence();
    atomicAdd(x + 100, 1);
    for (int tries = 0; tries < 1 << 20 && atomicAdd(x + 100, 0) < gridDim.x; tries++) {}
    __threadfence();
    x[200 + B] = x[gridDim.x - 1 - B];  // @resident_blocks
}

__device__ unsigned matrix_fragment(const unsigned* row) {
    unsigned fragment, address = __cvta_generic_to_shared(row);
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(fragment) : "r"(address) : "memory");
    return fragment;
}

// Each warp loads the matrix that the other wrote. The sleep makes lanes reach the load at
// different times.
KERNEL(load_matrix) {
    __shared__ __align__(16) unsigned s[64];
    s[T] = in[T];  // @load_matrix
    if (fixed) __syncthreads();
    if (T % 2 == 1) __nanosleep(1000);
    unsigned* row = s + (T < 32 ? 32 : 0) + 4 * (T % 8);
    x[T] = matrix_fragment(row);  // @load_matrix
}

// Shared memory that was never written.

// The lanes without a partial sum read padding, which must not reach the total.
KERNEL(padded_sum) {
    __shared__ float partial[32];
    if (T < 5) partial[T] = in[T];
    __syncthreads();
    float sum = partial[T];  // @padded_sum
    if (fixed) sum = T < 5 ? sum : 0;
    for (int bit = 1; bit < 32; bit *= 2) sum += __shfl_xor_sync(~0u, sum, bit);
    x[T] = __float_as_uint(sum);
}

// The padding is copied within shared memory and read in a vector, and only then masked.
KERNEL(padded_copy) {
    __shared__ __align__(4) unsigned char rows[32][4];
    __shared__ unsigned copy[32];
    for (int i = 0; i < 3; i++) rows[T][i] = in[T];
    __syncthreads();
    copy[T] = *reinterpret_cast<unsigned*>(rows[31 - T]);  // @padded_copy
    __syncthreads();
    x[T] = copy[31 - T] & (fixed ? 0xffffff : 0xffffffff);
}

struct __align__(16) Point { unsigned x, y, z; };

// Copying a struct copies its padding too. Only computing with that is a mistake.
KERNEL(padded_struct) {
    __shared__ Point points[8];
    points[T].x = points[T].y = points[T].z = in[T];
    __syncthreads();
    uint4 bytes = *(uint4*)&points[7 - T];  // @padded_struct
    bytes.w += !fixed;
    ((uint4*)x)[8 + T] = bytes;
    x[T] = bytes.z;
}

__device__ __noinline__ void clamp_in_place(unsigned* value) {
    if (*value > 0x80000000) *value = 0;
}

// The padding decides whether a store is made, but that store is to shared memory.
KERNEL(padded_clamp) {
    __shared__ unsigned s[32];
    __shared__ volatile unsigned never_written[32];
    if (T < 20) s[T] = in[T];
    clamp_in_place(s + T);
    if (T < 20) x[T] = s[T];
    if (!fixed) x[T] = never_written[T];  // @padded_clamp
    clamp_in_place(x + T);
}

// Multiplies a matrix by ones. Only its first 5 rows are written, and only their results count.
KERNEL(padded_product) {
    __shared__ __align__(16) unsigned rows[8][4];
    if (T < 20) rows[T / 4][T % 4] = 0x01010101;
    __syncthreads();
    unsigned a = matrix_fragment(rows[T % 8]);  // @padded_product
    unsigned sums[2];
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%4, %4};"
                 : "=r"(sums[0]), "=r"(sums[1]) : "r"(a), "r"(0x01010101), "r"(0));
    if (T < (fixed ? 20 : 24)) x[T] = sums[0];
}

KERNEL(histogram) {
    __shared__ unsigned bins[4];
    if (fixed && T < 4) bins[T] = 0;
    __syncthreads();
    atomicAdd(&bins[in[T] % 4], 1);  // @histogram
    __syncthreads();
    if (T < 4) x[T] = bins[T];
}

KERNEL(unset_flag) {
    __shared__ int flags[32];
    if (fixed || T < 16) flags[T] = 1;
    __syncthreads();
    if (flags[31 - T] > 0) x[T] = 1;  // @unset_flag
}

// Asynchronous copies.

__device__ void copy_async(unsigned* to, const unsigned* from) {
    unsigned address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(from) : "memory");
    asm volatile("cp.async.commit_group;");
}

KERNEL(wait_for_group) {
    __shared__ unsigned s[64];
    copy_async(s + T, in + T);
    copy_async(s + 32 + T, in + 32 + T);  // @wait_for_group
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    x[T] = s[T];
    if (fixed) asm volatile("cp.async.wait_group 0;" ::: "memory");
    x[32 + T] = s[32 + T];  // @wait_for_group
}

// A wait covers only the thread's own copies.
KERNEL(others_copies) {
    __shared__ unsigned s[64];
    copy_async(s + T, in + T);  // @others_copies
    asm volatile("cp.async.wait_all;" ::: "memory");
    if (fixed) __syncthreads();
    x[T] = s[63 - T];  // @others_copies
}

KERNEL(pipeline) {
    __shared__ unsigned s[2][64];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    auto pipe = cuda::make_pipeline(block, &state);
    unsigned sum = 0;
    for (int tile = 0, fetched = 0; tile < 4; tile++) {
        for (; fetched < 4 && fetched < tile + 2; fetched++) {
            pipe.producer_acquire();
            cuda::memcpy_async(block, s[fetched % 2], in + 64 * fetched, sizeof s[0], pipe);
            pipe.producer_commit();
        }
        if (!fixed) sum += s[tile % 2][63 - T];  // @pipeline
        pipe.consumer_wait();
        if (fixed) sum += s[tile % 2][63 - T];
        pipe.consumer_release();
    }
    x[T] = sum;
}

KERNEL(bulk_copy) {
    __shared__ __align__(16) unsigned s[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (T == 0) init(&barrier, 64);
    __syncthreads();
    cuda::aligned_size_t<16> size(sizeof s);
    if (T == 0) cuda::memcpy_async(s, in, size, barrier);  // @bulk_copy
    if (fixed) barrier.arrive_and_wait();
    x[T] = s[63 - T];  // @bulk_copy
}

// Global memory.

KERNEL(count_blocks) {
    if (fixed) atomicAdd(x, 1);
    else x[0] += 1;  // @count_blocks
}

KERNEL(global_scratch) {
    x[64 + T] = in[T];  // @global_scratch
    if (fixed) __syncthreads();
    x[T] = x[127 - T];  // @global_scratch
}

KERNEL(read_counter) {
    atomicAdd(x + 100, 1);  // @read_counter
    if (fixed) __syncthreads();
    x[T] = x[100];  // @read_counter
}

// The loop's first guess comes from a plain read, which is how `atomicAdd` is usually emulated.
KERNEL(swap_loop) {
    unsigned old = x[0], assumed;
    if (!fixed && B == 3) x[0] = old + 1;  // @swap_loop
    else do old = atomicCAS(x, assumed = old, old + 1); while (old != assumed);
}

// Every thread takes the lock, which is `x[100]`. A fence for the block alone is not enough.
KERNEL(spin_lock) {
    while (atomicCAS(x + 100, 0, 1) != 0) {}
    __threadfence();
    x[0] += 1;  // @spin_lock
    if (fixed) __threadfence();
    else __threadfence_block();
    atomicExch(x + 100, 0);
}

KERNEL(last_block) {
    __shared__ bool is_last;
    unsigned *count = x + 100, *partial = x + 128;
    partial[64 * B + T] = in[64 * B + T];  // @last_block
    if (fixed) __threadfence();
    __syncthreads();
    if (T == 0) is_last = atomicInc(count, gridDim.x) == gridDim.x - 1;
    __syncthreads();
    if (!is_last) return;
    unsigned sum = 0;
    for (int block = 0; block < gridDim.x; block++) sum += partial[64 * block + T];
    x[T] = sum;
    if (T == 0) *count = 0;
}

// A scan in which each block adds up the values before it, as far back as a finished prefix.
KERNEL(look_back) {
    using Status = cuda::atomic_ref<unsigned, cuda::thread_scope_device>;
    unsigned *value = x + 100, *status = x + 200, *prefix = x;
    auto order = fixed ? cuda::memory_order_release : cuda::memory_order_relaxed;
    value[B] = in[B];
    Status(status[B]).store(1, order);
    __nanosleep(B % 3 == 1 ? 100000 : 0);
    unsigned sum = in[B];
    for (int block = B; block-- > 0;) {
        unsigned found;
        while ((found = Status(status[block]).load(cuda::memory_order_acquire)) == 0) {}
        sum += (found == 2 ? prefix : value)[block];  // @look_back
        if (found == 2) break;
    }
    prefix[B] = sum;
    Status(status[B]).store(2, order);
}

KERNEL(whole_grid) {
    unsigned i = 64 * B + T, n = 64 * gridDim.x;
    x[n + i] = i;  // @whole_grid
    if (fixed) cg::this_grid().sync();
    x[i] = x[2 * n - 1 - i];  // @whole_grid
}

// Distributed shared memory, in clusters of two blocks.

KERNEL(read_neighbour) {
    __shared__ unsigned s[32];
    auto cluster = cg::this_cluster();
    cluster.sync();
    s[T] = in[32 * B + T];  // @read_neighbour
    if (fixed) cluster.sync();
    else __syncthreads();
    x[32 * B + T] = cluster.map_shared_rank(s, cluster.block_rank() ^ 1)[T];  // @read_neighbour
    cluster.sync();
}

// One block reads the memory of the other, which does not wait for that. Block 1 is the slower.
__device__ void visit(unsigned* x, const unsigned* in, unsigned reader, bool fixed) {
    __shared__ unsigned s[32];
    auto cluster = cg::this_cluster();
    s[T] = in[T];
    cluster.sync();
    if (B == 1) __nanosleep(10000);
    if (B == reader) x[T] = cluster.map_shared_rank(s, reader ^ 1)[T];  // @early_visit @late_visit
    if (fixed) cluster.sync();
}

KERNEL(early_visit) { visit(x, in, 0, fixed); }
KERNEL(late_visit) { visit(x, in, 1, fixed); }
