// GPT-2 for one token at a time. Sizes are template arguments, so that all loops unroll and a warp
// has the loads of a whole row of weights in flight at once. The host defines THREADS.

constexpr int WARP_SIZE = 32;

// Four floats, which one 16-byte load reads.
struct alignas(16) Vec4 {
    float at[4];
};

__device__ Vec4 load(const float* first) { return *reinterpret_cast<const Vec4*>(first); }

__device__ float dot(Vec4 a, Vec4 b) {
    return a.at[0] * b.at[0] + a.at[1] * b.at[1] + a.at[2] * b.at[2] + a.at[3] * b.at[3];
}

// Sums `value` over each group of LANES neighbouring lanes in a warp. Every lane gets the sum.
template <int LANES = WARP_SIZE>
__device__ float sum_across(float value) {
    for (int step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// Transposes a matrix of `rows` by `columns`. Launch one thread for each element.
extern "C" __global__ void transpose(const float* from, float* to, size_t rows, size_t columns) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < rows * columns) to[i] = from[i % rows * columns + i / rows];
}

// Adds the token's embedding to the position's. Launch one thread for each element.
template <int WIDTH>
__global__ void embed(const unsigned* token, const float* token_embeddings,
                      const float* position_row, float* x) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < WIDTH) x[i] = token_embeddings[size_t(*token) * WIDTH + i] + position_row[i];
}

// A warp reads a row in chunks of this many floats, with one Vec4 for each lane.
constexpr int CHUNK = 4 * WARP_SIZE;

// Calls `visit(chunk, i)` for each chunk of a row of LENGTH floats. `i` is the index in the row at
// which this lane's Vec4 starts.
template <int LENGTH, class Visit>
__device__ void for_each_chunk(Visit visit) {
#pragma unroll
    for (int chunk = 0; chunk * CHUNK < LENGTH; chunk++) {
        int i = chunk * CHUNK + threadIdx.x % WARP_SIZE * 4;
        if (LENGTH % CHUNK == 0 || i < LENGTH) visit(chunk, i);
    }
}

// What `linear` does with each result: store it in y, store its GELU, or add it to y.
enum Epilogue { Store, Gelu, Add };

// Computes weights * x + bias. Launch one warp for each of the OUT rows. With NORM, x goes through
// a layer norm first. The bias may be null.
template <int IN, int OUT, bool NORM, Epilogue EPILOGUE>
__global__ void linear(const float* __restrict__ x, const float* __restrict__ gain,
                       const float* __restrict__ shift, float epsilon,
                       const float* __restrict__ weights, const float* __restrict__ bias,
                       float* y) {
    unsigned row = (blockIdx.x * blockDim.x + threadIdx.x) / WARP_SIZE;
    if (row >= OUT) return;

    // Load the weights first. They come from device memory, while x is usually in the cache.
    constexpr int CHUNKS = (IN + CHUNK - 1) / CHUNK;
    Vec4 w[CHUNKS], v[CHUNKS];
    for_each_chunk<IN>([&](int chunk, int i) { w[chunk] = load(weights + size_t(row) * IN + i); });
    for_each_chunk<IN>([&](int chunk, int i) { v[chunk] = load(x + i); });
    float base = (bias ? bias[row] : 0) + (EPILOGUE == Add ? y[row] : 0);
    if (NORM) {
        float sum = 0;
        for_each_chunk<IN>([&](int chunk, int) { sum += dot(v[chunk], {1, 1, 1, 1}); });
        float mean = sum_across(sum) / IN;
        float squares = 0;
        for_each_chunk<IN>([&](int chunk, int) {
            for (float& value : v[chunk].at) value -= mean;
            squares += dot(v[chunk], v[chunk]);
        });
        float scale = rsqrtf(sum_across(squares) / IN + epsilon);
        for_each_chunk<IN>([&](int chunk, int i) {
            Vec4 gains = load(gain + i);
            Vec4 shifts = load(shift + i);
            for (int j = 0; j < 4; j++) {
                v[chunk].at[j] = v[chunk].at[j] * scale * gains.at[j] + shifts.at[j];
            }
        });
    }

    float sum = 0;
    for_each_chunk<IN>([&](int chunk, int) { sum += dot(w[chunk], v[chunk]); });
    sum = sum_across(sum) + base;
    if (EPILOGUE == Gelu) {
        // The tanh approximation, which Hugging Face calls gelu_new.
        sum *= 0.5f + 0.5f * tanhf(0.7978846f * sum * (1 + 0.044715f * sum * sum));
    }
    if (threadIdx.x % WARP_SIZE == 0) y[row] = sum;
}

// Attends from position `last` to every position up to and including it, and stores its key and
// value in the cache. Launch one block of THREADS for each head.
//
// The block is split into groups of threads that each hold one Vec4 of the head. Group g takes the
// positions g, g + GROUPS, g + 2 * GROUPS and so on, and the groups' results are merged at the end.
template <int WIDTH, int HEAD>
__global__ void __launch_bounds__(THREADS)
    attend(const float* qkv, float* cache, unsigned last, float* y) {
    constexpr int LANES = HEAD / 4;
    constexpr int GROUPS = THREADS / LANES;
    __shared__ float max_scores[GROUPS], totals[GROUPS], sums[GROUPS][HEAD];
    unsigned group = threadIdx.x / LANES;
    unsigned in_head = threadIdx.x % LANES * 4;
    unsigned i = blockIdx.x * HEAD + in_head;

    // An online softmax: `sum` is the weighted sum of values and `total` is the sum of the weights,
    // both scaled by the highest score so far.
    Vec4 query = load(qkv + i);
    Vec4 sum = {};
    float max_score = -1e30f;
    float total = 0;
#pragma unroll 4
    for (unsigned round = 0; round <= last / GROUPS; round++) {
        // A group that is past `last` must still take part in the shuffles, so it gets weight 0.
        unsigned position = round * GROUPS + group;
        float* slot = cache + size_t(position) * 2 * WIDTH + i;
        const float* from = position < last ? slot : qkv + WIDTH + i;
        Vec4 key = load(from);
        Vec4 value = load(from + WIDTH);
        float score = sum_across<LANES>(dot(query, key)) * rsqrtf(HEAD);
        float new_max = position <= last ? fmaxf(max_score, score) : max_score;
        float rescale = expf(max_score - new_max);
        float weight = position <= last ? expf(score - new_max) : 0;
        for (int j = 0; j < 4; j++) sum.at[j] = sum.at[j] * rescale + value.at[j] * weight;
        total = total * rescale + weight;
        max_score = new_max;
    }
    // Group 0 stores the key, and group 1 the value.
    if (group < 2) {
        float* slot = cache + (size_t(last) * 2 + group) * WIDTH + i;
        *reinterpret_cast<Vec4*>(slot) = load(qkv + (1 + group) * WIDTH + i);
    }
    if (in_head == 0) {
        max_scores[group] = max_score;
        totals[group] = total;
    }
    for (int j = 0; j < 4; j++) sums[group][in_head + j] = sum.at[j];
    __syncthreads();

    // One thread for each element of the head merges the groups.
    if (threadIdx.x >= HEAD) return;
    for (float other : max_scores) max_score = fmaxf(max_score, other);
    float merged_sum = 0;
    float merged_total = 0;
    for (int other = 0; other < GROUPS; other++) {
        float weight = expf(max_scores[other] - max_score);
        merged_sum += sums[other][threadIdx.x] * weight;
        merged_total += totals[other] * weight;
    }
    y[blockIdx.x * HEAD + threadIdx.x] = merged_sum / merged_total;
}

// Writes the index of the highest logit, or the lowest such index if there is a tie. The index is
// below COUNT even if all logits are NaN. Launch one block of THREADS.
template <int COUNT>
__global__ void __launch_bounds__(THREADS) argmax(const float* logits, unsigned* token) {
    __shared__ float scores[THREADS];
    __shared__ unsigned indices[THREADS];
    unsigned thread = threadIdx.x;
    float best_score = -3e38f;
    unsigned best_index = 0;
    auto consider = [&](float score, unsigned index) {
        if (score > best_score || (score == best_score && index < best_index)) {
            best_score = score;
            best_index = index;
        }
    };
#pragma unroll 16
    for (unsigned i = thread; i < COUNT; i += THREADS) consider(logits[i], i);
    // In each round, the upper half of the remaining threads hands its results to the lower half.
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        if (thread >= half && thread < 2 * half) {
            scores[thread] = best_score;
            indices[thread] = best_index;
        }
        __syncthreads();
        if (thread < half) consider(scores[thread + half], indices[thread + half]);
    }
    if (thread == 0) *token = best_index;
}
