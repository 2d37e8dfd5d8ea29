// Attention over a paged KV cache.
#pragma once
#include "common.cuh"

// Attends from each row to its sequence's positions up to and including its own, and stores the
// row's key and value in the cache. Launch one block of ATTEND_THREADS for each head and row, with
// dynamic shared memory for one address for each position.
//
// The block is split into groups of threads that each hold four elements of the head. The groups
// take the positions in turn, and their results are merged at the end.
template <class T>
__global__ void __launch_bounds__(ATTEND_THREADS, 1)
    attend(Batch batch, const T* qkv, T* cache, float* y) {
    constexpr int LANES = HEAD_SIZE / 4;
    constexpr int GROUPS = ATTEND_THREADS / LANES;
    constexpr int WARPS = ATTEND_THREADS / WARP_SIZE;
    constexpr int PER_ROUND = 4;
    // With this factor in the scores, the softmax can use powers of two.
    constexpr float LOG2_E = 1.442695f;
    start_next_kernel();
    const Row& row = batch.rows[blockIdx.y];
    unsigned last = row.position;
    unsigned group = threadIdx.x / LANES;
    unsigned in_head = threadIdx.x % LANES * 4;
    unsigned head_start = blockIdx.x * HEAD_SIZE;
    const T* own = qkv + blockIdx.y * 3 * WIDTH + head_start;

    // Where the cache keeps this head's key for a position. The value is WIDTH elements further on.
    auto slot = [&](unsigned position) {
        size_t page = row.pages[position / PAGE_SIZE];
        return cache + (page * PAGE_SIZE + position % PAGE_SIZE) * 2 * WIDTH + head_start;
    };
    // Earlier kernels write the keys and values, so they cannot be read yet. But there is time to
    // work out their addresses, and to fetch them into the L2 cache. The positions that are not in
    // the KV cache are the rows up to this one.
    extern __shared__ const void* key_addresses[];
    for (unsigned position = group; position <= last; position += GROUPS) {
        const T* key =
            position < row.cached ? slot(position) : own - (last - position) * 3 * WIDTH + WIDTH;
        if (in_head == 0) key_addresses[position] = key;
        prefetch(key + in_head);
        prefetch(key + in_head + WIDTH);
    }
    __syncthreads();
    T* own_slot = slot(last);
    wait_for_earlier_kernels();

    Vec4<float> query = load(own + in_head);
    // Group 0 will store the row's key in the cache, and group 1 its value.
    auto to_store = *reinterpret_cast<const Vec4<T>*>(own + (1 + group % 2) * WIDTH + in_head);

    // An online softmax: `sum` is the weighted sum of values and `total` is the sum of the weights,
    // both scaled by the highest score so far.
    Vec4<float> sum = {};
    float total = 0;
    float max_score = -1e30f;
    auto rescale = [&](float new_max) {
        float factor = exp2f(max_score - new_max);
        for (float& element : sum.at) element *= factor;
        total *= factor;
        max_score = new_max;
    };
    for (unsigned first = 0; first <= last; first += PER_ROUND * GROUPS) {
        // A round loads several positions at once, so that it waits for memory only once. A group
        // that is past `last` must still take part in the shuffles, so it repeats that position
        // with weight 0.
        Vec4<float> keys[PER_ROUND], values[PER_ROUND];
        for (int j = 0; j < PER_ROUND; j++) {
            unsigned position = min(first + j * GROUPS + group, last);
            const T* key = static_cast<const T*>(key_addresses[position]) + in_head;
            __builtin_assume(__isGlobal(key));
            keys[j] = load(key);
            values[j] = load(key + WIDTH);
        }
        float scores[PER_ROUND];
        float new_max = max_score;
        for (int j = 0; j < PER_ROUND; j++) {
            scores[j] = sum_across<1, LANES>(dot(query, keys[j])) * (LOG2_E / sqrtf(HEAD_SIZE));
            new_max = fmaxf(new_max, scores[j]);
        }
        rescale(new_max);
        for (int j = 0; j < PER_ROUND; j++) {
            float weight = first + j * GROUPS + group <= last ? exp2f(scores[j] - max_score) : 0;
            for (int k = 0; k < 4; k++) sum.at[k] += weight * values[j].at[k];
            total += weight;
        }
    }
    if (group < 2) *reinterpret_cast<Vec4<T>*>(own_slot + group * WIDTH + in_head) = to_store;

    // Merge the groups of each warp.
    __shared__ float max_scores[WARPS], totals[WARPS], sums[WARPS][HEAD_SIZE];
    unsigned warp = threadIdx.x / WARP_SIZE;
    rescale(max_across<LANES>(max_score));
    total = sum_across<LANES>(total);
    for (float& element : sum.at) element = sum_across<LANES>(element);
    if (threadIdx.x % WARP_SIZE < LANES) {
        for (int k = 0; k < 4; k++) sums[warp][in_head + k] = sum.at[k];
    }
    if (threadIdx.x % WARP_SIZE == 0) {
        max_scores[warp] = max_score;
        totals[warp] = total;
    }
    __syncthreads();

    // One thread for each element of the head merges the warps.
    if (threadIdx.x >= HEAD_SIZE) return;
    for (float other : max_scores) max_score = fmaxf(max_score, other);
    float merged_sum = 0;
    float merged_total = 0;
    for (int other = 0; other < WARPS; other++) {
        float weight = exp2f(max_scores[other] - max_score);
        merged_sum += sums[other][threadIdx.x] * weight;
        merged_total += totals[other] * weight;
    }
    y[blockIdx.y * WIDTH + head_start + threadIdx.x] = __fdividef(merged_sum, merged_total);
}
