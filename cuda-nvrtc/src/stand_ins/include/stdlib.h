// <stdlib.h> and <cstdlib>. NVRTC has `malloc`, `free` and `abs` built in, and the rest is for host
// code only.
#pragma once
#include <cuda-core/config.h>
#include <cuda-core/stddef.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 0x7fffffff

__HOST_ONLY(void, abort)
__HOST_ONLY(void, exit)
__HOST_ONLY(char*, getenv)
__HOST_ONLY(void*, calloc)
__HOST_ONLY(void*, realloc)
__HOST_ONLY(int, rand)
__HOST_ONLY(void, srand)
__HOST_ONLY(int, atoi)
__HOST_ONLY(long, atol)
__HOST_ONLY(double, atof)
__HOST_ONLY(long, strtol)
__HOST_ONLY(unsigned long, strtoul)
__HOST_ONLY(double, strtod)

namespace std {
using ::malloc; using ::calloc; using ::realloc; using ::free;
using ::abs; using ::labs; using ::llabs; using ::rand; using ::srand;
using ::abort; using ::exit; using ::getenv;
using ::atoi; using ::atol; using ::atof; using ::strtol; using ::strtoul; using ::strtod;
}
