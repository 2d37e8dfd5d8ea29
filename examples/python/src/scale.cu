// Multiplies a strided tensor by a number. The host defines MAX_AXES.

// Where a tensor's elements are. The offset and the strides are counted in elements.
struct Layout {
    long long offset, shape[MAX_AXES], strides[MAX_AXES];
};

// The index in memory of the tensor's `i`th element in row-major order.
__device__ long long index_of(const Layout& layout, long long i) {
    long long index = layout.offset;
    for (int axis = MAX_AXES - 1; axis >= 0; axis--) {
        index += i % layout.shape[axis] * layout.strides[axis];
        i /= layout.shape[axis];
    }
    return index;
}

// Launch one thread for each of the `len` elements.
extern "C" __global__ void scale(const float* from, Layout from_layout, float* to, Layout to_layout,
                                 float factor, size_t len) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < len) to[index_of(to_layout, i)] = factor * from[index_of(from_layout, i)];
}
