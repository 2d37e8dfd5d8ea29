// What all the kernels use. model.rs defines the model's sizes and the block sizes as macros, so
// that the loops unroll.
#pragma once

constexpr int WARP_SIZE = 32;

// One token of a step. batch.rs describes the fields.
struct Row {
    unsigned token;
    int previous_row;
    unsigned position;
    unsigned cached;
    unsigned short pages[MAX_PAGES];
};

struct Batch {
    Row rows[MAX_ROWS];
};

// Lets the next kernel start, if it is a programmatic launch.
__device__ void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernel before this one has finished. That one has waited too, so all earlier
// kernels have then finished. Until this call, any number of them may still be running, so a kernel
// must write no global memory and read only weights. No pointer is `__restrict__`, because that
// would let the compiler move loads across the wait.
__device__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Fetches memory into the L2 cache. This reads no value, so it may come before the wait.
__device__ void prefetch(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// The upper half of a float. Unlike the type in cuda_bf16.h, it needs nothing but NVRTC.
struct bf16 {
    unsigned short bits;

    bf16() = default;

    // Rounds to the nearest value, and to the even one in a tie.
    __device__ bf16(float value) {
        unsigned all = __float_as_uint(value);
        bits = isnan(value) ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16;
    }
};

// Four elements, which one instruction loads or stores.
template <class T>
struct alignas(4 * sizeof(T)) Vec4 {
    T at[4];
};

// Loads four elements. ONCE tells the hardware's caches that they will not be needed again soon.
template <bool ONCE = false>
__device__ Vec4<float> load(const float* first) {
    auto from = reinterpret_cast<const float4*>(first);
    float4 four = ONCE ? __ldcs(from) : *from;
    return {four.x, four.y, four.z, four.w};
}

template <bool ONCE = false>
__device__ Vec4<float> load(const bf16* first) {
    auto from = reinterpret_cast<const uint2*>(first);
    uint2 pairs = ONCE ? __ldcs(from) : *from;
    return {__uint_as_float(pairs.x << 16), __uint_as_float(pairs.x & 0xffff0000),
            __uint_as_float(pairs.y << 16), __uint_as_float(pairs.y & 0xffff0000)};
}

// Adds the dot product of `a` and `b` to `sum`. `fmaf` leaves the compiler no choice of rounding.
__device__ float dot(Vec4<float> a, Vec4<float> b, float sum = 0) {
    for (int i = 0; i < 4; i++) sum = fmaf(a.at[i], b.at[i], sum);
    return sum;
}

// Sums `value` over the lanes of a warp whose numbers differ only in the bits from LOW up to, but
// not including, HIGH. Both are powers of two. Each of those lanes gets the sum.
template <int LOW = 1, int HIGH = WARP_SIZE>
__device__ float sum_across(float value) {
    for (int bit = LOW; bit < HIGH; bit *= 2) value += __shfl_xor_sync(~0u, value, bit);
    return value;
}

// The same for the maximum.
template <int LOW = 1, int HIGH = WARP_SIZE>
__device__ float max_across(float value) {
    for (int bit = LOW; bit < HIGH; bit *= 2) {
        value = fmaxf(value, __shfl_xor_sync(~0u, value, bit));
    }
    return value;
}
