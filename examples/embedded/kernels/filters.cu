#include <cuda_fp16.h>

#include "filter.cuh"

__constant__ float offset;

template <class T> __global__ void apply(Filter filter, const T* in, T* out, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = filter(float(in[i])) + offset;
}
