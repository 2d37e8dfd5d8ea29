// GPT-2 for one token at a time. Sizes are template arguments, so that all loops unroll and a warp
// has a whole row of weights in flight.

// What one load brings.
struct alignas(16) Four {
    float at[4];
};

__device__ Four load(const float* first) { return *reinterpret_cast<const Four*>(first); }

__device__ float dot(Four a, Four b) {
    return a.at[0] * b.at[0] + a.at[1] * b.at[1] + a.at[2] * b.at[2] + a.at[3] * b.at[3];
}

// The sum over each group of LANES neighbours in a warp.
template <int LANES = 32>
__device__ float sum_across(float value) {
    for (int step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// A thread for each element.
extern "C" __global__ void transpose(const float* from, float* to, size_t rows, size_t columns) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < rows * columns) to[i] = from[i % rows * columns + i / rows];
}

// A thread for each element.
template <int WIDTH>
__global__ void embed(const unsigned* token, const float* words, const float* place, float* x) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < WIDTH) x[i] = words[size_t(*token) * WIDTH + i] + place[i];
}

// Calls `visit` with the number and the place of each Four that this lane has of a row.
template <int LENGTH, class Visit>
__device__ void for_each_part(Visit visit) {
#pragma unroll
    for (int part = 0; part * 128 < LENGTH; part++) {
        int i = part * 128 + threadIdx.x % 32 * 4;
        if (LENGTH % 128 == 0 || i < LENGTH) visit(part, i);
    }
}

enum Finish { Store, Gelu, Add };

// y = weights * x + bias, with a warp for each of the OUT rows. With NORM, x is normalised first.
// The bias may be null.
template <int IN, int OUT, bool NORM, Finish FINISH>
__global__ void linear(const float* __restrict__ x, const float* __restrict__ gain,
                       const float* __restrict__ shift, float epsilon,
                       const float* __restrict__ weights, const float* __restrict__ bias,
                       float* y) {
    unsigned row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (row >= OUT) return;

    // The weights are asked for first, since they have the longest way to come.
    Four w[(IN + 127) / 128], v[(IN + 127) / 128];
    for_each_part<IN>([&](int part, int i) { w[part] = load(weights + size_t(row) * IN + i); });
    for_each_part<IN>([&](int part, int i) { v[part] = load(x + i); });
    float base = (bias ? bias[row] : 0) + (FINISH == Add ? y[row] : 0);
    if (NORM) {
        float sum = 0, squares = 0;
        for_each_part<IN>([&](int part, int) { sum += dot(v[part], {1, 1, 1, 1}); });
        float mean = sum_across(sum) / IN;
        for_each_part<IN>([&](int part, int) {
            for (float& value : v[part].at) value -= mean;
            squares += dot(v[part], v[part]);
        });
        float scale = rsqrtf(sum_across(squares) / IN + epsilon);
        for_each_part<IN>([&](int part, int i) {
            Four g = load(gain + i), s = load(shift + i);
            for (int j = 0; j < 4; j++) v[part].at[j] = v[part].at[j] * scale * g.at[j] + s.at[j];
        });
    }

    float sum = 0;
    for_each_part<IN>([&](int part, int) { sum += dot(w[part], v[part]); });
    sum = sum_across(sum) + base;
    if (FINISH == Gelu) sum *= 0.5f + 0.5f * tanhf(0.7978846f * sum * (1 + 0.044715f * sum * sum));
    if (threadIdx.x % 32 == 0) y[row] = sum;
}

// Puts the key and the value of position `last` in the cache, and attends to all up to that. A
// block of THREADS for each head, in which each team of threads takes every TEAMSth position.
template <int WIDTH, int HEAD>
__global__ void __launch_bounds__(THREADS)
    attend(const float* qkv, float* cache, unsigned last, float* y) {
    constexpr int LANES = HEAD / 4, TEAMS = THREADS / LANES;
    __shared__ float peaks[TEAMS], totals[TEAMS], sums[TEAMS][HEAD];
    unsigned team = threadIdx.x / LANES, own = threadIdx.x % LANES * 4, i = blockIdx.x * HEAD + own;

    Four query = load(qkv + i), sum = {};
    float peak = -1e30f, total = 0;
#pragma unroll 4
    for (unsigned round = 0; round <= last / TEAMS; round++) {
        unsigned position = round * TEAMS + team;
        float* slot = cache + size_t(position) * 2 * WIDTH + i;
        const float* from = position < last ? slot : qkv + WIDTH + i;
        Four key = load(from), value = load(from + WIDTH);
        float score = sum_across<LANES>(dot(query, key)) * rsqrtf(HEAD);
        // A running softmax, scaled by the highest score so far.
        float higher = position <= last ? fmaxf(peak, score) : peak;
        float old = expf(peak - higher), weight = position <= last ? expf(score - higher) : 0;
        for (int j = 0; j < 4; j++) sum.at[j] = sum.at[j] * old + value.at[j] * weight;
        total = total * old + weight, peak = higher;
    }
    if (team < 2) {
        float* slot = cache + (size_t(last) * 2 + team) * WIDTH + i;
        *reinterpret_cast<Four*>(slot) = load(qkv + (1 + team) * WIDTH + i);
    }
    if (own == 0) peaks[team] = peak, totals[team] = total;
    for (int j = 0; j < 4; j++) sums[team][own + j] = sum.at[j];
    __syncthreads();

    if (threadIdx.x >= HEAD) return;
    float mixed = total = 0;
    for (float other : peaks) peak = fmaxf(peak, other);
    for (int other = 0; other < TEAMS; other++) {
        float weight = expf(peaks[other] - peak);
        mixed += sums[other][threadIdx.x] * weight, total += totals[other] * weight;
    }
    y[blockIdx.x * HEAD + threadIdx.x] = mixed / total;
}

// The first of the highest logits. One block of THREADS. It is below COUNT even if all are NaN.
template <int COUNT>
__global__ void __launch_bounds__(THREADS) choose(const float* logits, unsigned* token) {
    __shared__ float scores[THREADS];
    __shared__ unsigned indices[THREADS];
    float best = -3e38f;
    unsigned own = threadIdx.x, index = 0;
    auto consider = [&](float score, unsigned at) {
        if (score > best || (score == best && at < index)) best = score, index = at;
    };
#pragma unroll 16
    for (unsigned i = own; i < COUNT; i += THREADS) consider(logits[i], i);
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        if (own >= half && own < 2 * half) scores[own] = best, indices[own] = index;
        __syncthreads();
        if (own < half) consider(scores[own + half], indices[own + half]);
    }
    if (own == 0) *token = index;
}
