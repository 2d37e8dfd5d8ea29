// <stddef.h> and <cstddef>. NVRTC has `size_t`, `ptrdiff_t` and `NULL` built in.
#pragma once

// The libcu++ of CUDA 12 defines `offsetof` in a way that is not a constant. Including its header
// now keeps it from replacing our definition later.
#if __CUDACC_VER_MAJOR__ < 13 && __cplusplus >= 201103L && __has_include(<cuda/std/cstddef>)
#include <cuda/std/cstddef>
#endif
#undef offsetof
#define offsetof(__type, __member) ((size_t)__INTADDR__(&((__type*)0)->__member))

typedef struct __align__(16) { char __bytes[16]; } max_align_t;

namespace std {
using ::max_align_t;
using ::ptrdiff_t;
using ::size_t;
#if __cplusplus >= 201103L
typedef decltype(nullptr) nullptr_t;
#endif

#if __cplusplus >= 201703L
enum class byte : unsigned char {};
template <class __T> __device__ constexpr __T to_integer(byte __b) { return __T(__b); }
__device__ constexpr byte operator~(byte __b) { return byte(~unsigned(__b)); }
__device__ constexpr byte operator&(byte __a, byte __b) { return byte(int(__a) & int(__b)); }
__device__ constexpr byte operator|(byte __a, byte __b) { return byte(int(__a) | int(__b)); }
__device__ constexpr byte operator^(byte __a, byte __b) { return byte(int(__a) ^ int(__b)); }
__device__ constexpr byte operator<<(byte __b, int __n) { return byte(unsigned(__b) << __n); }
__device__ constexpr byte operator>>(byte __b, int __n) { return byte(unsigned(__b) >> __n); }
#endif
}
