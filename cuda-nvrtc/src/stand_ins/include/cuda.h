// <cuda.h>. NVIDIA's own header declares the functions of the driver API, so it compiles only in a
// program that has host code. Other programs get the few definitions that kernels use.
#pragma once
#include <stdint.h>
#include <stdlib.h>

// The path leaves the include folder and enters it again, because <cuda.h> means this file.
#if defined(__WITH_HOST_CODE) && __has_include(<../include/cuda.h>)
#include <../include/cuda.h>
#else

#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)

typedef uint32_t cuuint32_t;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr, CUtexObject, CUsurfObject;
typedef struct CUstream_st* CUstream;

#define CU_TENSOR_MAP_NUM_QWORDS 16
typedef struct __align__(CUDA_VERSION >= 13000 ? 128 : 64) CUtensorMap_st {
    cuuint64_t opaque[CU_TENSOR_MAP_NUM_QWORDS];
} CUtensorMap;

#endif
