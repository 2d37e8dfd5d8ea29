extern "C" __global__ void set(int* p) { *p = 42; }
