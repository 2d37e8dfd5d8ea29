__device__ float apply(float x) { return 2 * x; }
