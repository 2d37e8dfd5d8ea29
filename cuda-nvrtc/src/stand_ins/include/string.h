// <string.h> and <cstring>. NVRTC has `memcpy` and `memset` built in. As with nvcc, the rest is for
// host code only.
#pragma once
#include <cuda-core/config.h>
#include <cuda-core/stddef.h>

__HOST_ONLY(void*, memmove)
__HOST_ONLY(int, memcmp)
__HOST_ONLY(size_t, strlen)
__HOST_ONLY(int, strcmp)
__HOST_ONLY(int, strncmp)
__HOST_ONLY(char*, strcpy)
__HOST_ONLY(char*, strncpy)
__HOST_ONLY(char*, strchr)
__HOST_ONLY(char*, strstr)

namespace std {
using ::memcpy; using ::memset; using ::memmove; using ::memcmp;
using ::strlen; using ::strcmp; using ::strncmp; using ::strcpy; using ::strncpy;
using ::strchr; using ::strstr;
}
