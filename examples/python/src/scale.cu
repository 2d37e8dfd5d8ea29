// Where a tensor's elements are, counted in elements.
struct Layout {
    long long offset, shape[AXES], strides[AXES];
};

// The place of element `i` in row-major order.
__device__ long long place(const Layout& layout, long long i) {
    long long at = layout.offset;
    for (int axis = AXES - 1; axis >= 0; axis--) {
        at += i % layout.shape[axis] * layout.strides[axis];
        i /= layout.shape[axis];
    }
    return at;
}

extern "C" __global__ void scale(const float* from, Layout source, float* to, Layout target,
                                 float factor, size_t len) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < len) to[place(target, i)] = factor * from[place(source, i)];
}
