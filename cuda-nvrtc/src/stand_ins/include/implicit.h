// Comes before a program that uses a standard name without including its header. Such a program
// works with nvcc, which includes <cuda_runtime.h> first, and with it much of the standard library.
#pragma once

#include <cuda-core/float.h>
#include <cuda-core/limits.h>
#include <cuda-core/math.h>
#include <cuda-core/stddef.h>
#include <cuda-core/stdint.h>
#include <cuda-core/stdio.h>
#include <cuda-core/stdlib.h>
#include <cuda-core/string.h>
#include <cuda-core/types.h>
#if __cplusplus >= 201103L
#include <cuda-core/algorithm>
#include <cuda-core/limits>
#include <cuda-core/type_traits>
#include <cuda-core/utility>
#endif
