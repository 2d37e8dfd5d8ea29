// The macros that the other stand-in headers share.
//
// All names that are not part of a standard are reserved identifiers, here and in the other
// headers, so that no macro of the user's replaces them.
#pragma once

// Declares a function that host code can call, but that does not exist on the device. It accepts
// any arguments, and calls a symbol that is defined nowhere. Host code is dropped from the image,
// so the symbol remains only if a kernel calls the function, and then the compilation fails.
#if __cplusplus >= 201103L
#define __HOST_ONLY(__result, __name)                                                              \
    extern "C" __device__ __result __host_only_##__name();                                         \
    template <class... __Args> __device__ __result __name(__Args&&...) {                           \
        return __host_only_##__name();                                                             \
    }
#else
#define __HOST_ONLY(__result, __name) extern "C" __device__ __result __name(...);
#endif

// GCC's keyword for allowing an extension, which NVRTC does not know.
#define __extension__

// Marks a function that can be `constexpr` only from C++14 on.
#if __cplusplus >= 201402L
#define __CONSTEXPR_14 constexpr
#else
#define __CONSTEXPR_14 inline
#endif
