// The first and the last kernel of a step, which turn tokens into vectors and logits into tokens.
#pragma once
#include "common.cuh"

// Adds each row's token embedding to its position embedding. Launch one thread for each element,
// with the rows along y. This must not be a programmatic launch, because it does not wait.
extern "C" __global__ void embed(Batch batch, const unsigned* previous_tokens,
                                 const float* token_embeddings, const float* position_embeddings,
                                 float* x) {
    start_next_kernel();
    const Row& row = batch.rows[blockIdx.y];
    size_t token = row.previous_row < 0 ? row.token : previous_tokens[row.previous_row];
    size_t position = row.position;
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= WIDTH) return;
    x[blockIdx.y * WIDTH + i] =
        token_embeddings[token * WIDTH + i] + position_embeddings[position * WIDTH + i];
}

// Writes the index of each row's highest logit, or the lowest such index if there is a tie. The
// index is below VOCABULARY even if all logits are NaN. Launch one block of ARGMAX_THREADS for each
// row.
extern "C" __global__ void __launch_bounds__(ARGMAX_THREADS)
    argmax(const float* logits, unsigned* tokens) {
    static_assert(ARGMAX_THREADS == WARP_SIZE * WARP_SIZE, "each warp's result needs a lane");
    __shared__ float scores[WARP_SIZE];
    __shared__ unsigned indices[WARP_SIZE];
    float best_score = -3e38f;
    unsigned best_index = 0;
    auto merge_lanes = [&] {
        float highest = max_across(best_score);
        // A float holds any index exactly, because VOCABULARY is below 2^24.
        best_index = -max_across(best_score == highest ? -float(best_index) : -3e38f);
        best_score = highest;
    };

    wait_for_earlier_kernels();
    logits += blockIdx.x * VOCABULARY;
#pragma unroll 64
    for (unsigned first = 0; first < VOCABULARY; first += ARGMAX_THREADS) {
        unsigned i = min(first + threadIdx.x, VOCABULARY - 1);
        if (logits[i] > best_score) {
            best_score = logits[i];
            best_index = i;
        }
    }
    merge_lanes();
    if (threadIdx.x % WARP_SIZE == 0) {
        scores[threadIdx.x / WARP_SIZE] = best_score;
        indices[threadIdx.x / WARP_SIZE] = best_index;
    }
    __syncthreads();
    if (threadIdx.x >= WARP_SIZE) return;
    best_score = scores[threadIdx.x];
    best_index = indices[threadIdx.x];
    merge_lanes();
    if (threadIdx.x == 0) tokens[blockIdx.x] = best_index;
}
