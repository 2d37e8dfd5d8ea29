__device__ double apply(float);
__global__ void call(double* p) { *p = apply(*p); }
