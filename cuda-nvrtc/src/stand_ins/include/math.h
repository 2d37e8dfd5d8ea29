// <math.h> and <cmath>. NVRTC has the functions for `float` and `double` built in. This header adds
// the constants, the overloads for integers and for mixed types, and the names in `std`.
#pragma once
#include <cuda-core/float.h>

// libcu++ may have defined these two, but in CUDA 12 as calls that return a `double`.
#undef INFINITY
#undef NAN
#define INFINITY (__builtin_bit_cast(float, 0x7f800000))
#define NAN (__builtin_bit_cast(float, 0x7fc00000))
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
#define MAXFLOAT FLT_MAX

#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4

// These constants are not part of C or C++, so many files define some of them for themselves.
#ifndef M_E
#define M_E 2.71828182845904523536
#endif
#ifndef M_LOG2E
#define M_LOG2E 1.44269504088896340736
#endif
#ifndef M_LOG10E
#define M_LOG10E 0.43429448190325182765
#endif
#ifndef M_LN2
#define M_LN2 0.69314718055994530942
#endif
#ifndef M_LN10
#define M_LN10 2.30258509299404568402
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef M_PI_2
#define M_PI_2 1.57079632679489661923
#endif
#ifndef M_PI_4
#define M_PI_4 0.78539816339744830962
#endif
#ifndef M_1_PI
#define M_1_PI 0.31830988618379067154
#endif
#ifndef M_2_PI
#define M_2_PI 0.63661977236758134308
#endif
#ifndef M_2_SQRTPI
#define M_2_SQRTPI 1.12837916709551257390
#endif
#ifndef M_SQRT2
#define M_SQRT2 1.41421356237309504880
#endif
#ifndef M_SQRT1_2
#define M_SQRT1_2 0.70710678118654752440
#endif

typedef float float_t;
typedef double double_t;

#if __cplusplus >= 201103L
namespace __math {
// `__promoted<T>::__type` is the type in which a function computes an argument of type `T`. It
// exists only for arithmetic types, so the overloads below never compete with those for `__half`.
template <class> struct __promoted {};
template <> struct __promoted<float> { typedef float __type; };
#define __AS_DOUBLE(__T) template <> struct __promoted<__T> { typedef double __type; };
__AS_DOUBLE(double) __AS_DOUBLE(bool) __AS_DOUBLE(char) __AS_DOUBLE(signed char)
__AS_DOUBLE(unsigned char) __AS_DOUBLE(short) __AS_DOUBLE(unsigned short) __AS_DOUBLE(int)
__AS_DOUBLE(unsigned) __AS_DOUBLE(long) __AS_DOUBLE(unsigned long) __AS_DOUBLE(long long)
__AS_DOUBLE(unsigned long long)
#undef __AS_DOUBLE

template <class __A, class __B = float, class __C = float>
using __common = decltype(typename __promoted<__A>::__type() + typename __promoted<__B>::__type() +
                          typename __promoted<__C>::__type());
}

// An exact match with a built-in function is preferred to these templates.
#define __UNARY(__name)                                                                            \
    template <class __A, class __T = __math::__common<__A>>                                        \
    __device__ auto __name(__A __a) -> decltype(__name(0.0)) { return __name(__T(__a)); }
#define __BINARY(__name)                                                                           \
    template <class __A, class __B, class __T = __math::__common<__A, __B>>                        \
    __device__ __T __name(__A __a, __B __b) { return __name(__T(__a), __T(__b)); }
__UNARY(acos) __UNARY(acosh) __UNARY(asin) __UNARY(asinh) __UNARY(atan) __UNARY(atanh) __UNARY(cbrt)
__UNARY(ceil) __UNARY(cos) __UNARY(cosh) __UNARY(erf) __UNARY(erfc) __UNARY(exp) __UNARY(exp2)
__UNARY(expm1) __UNARY(fabs) __UNARY(floor) __UNARY(ilogb) __UNARY(lgamma) __UNARY(llrint)
__UNARY(llround) __UNARY(log) __UNARY(log10) __UNARY(log1p) __UNARY(log2) __UNARY(logb)
__UNARY(lrint) __UNARY(lround) __UNARY(nearbyint) __UNARY(rint) __UNARY(round) __UNARY(sin)
__UNARY(sinh) __UNARY(sqrt) __UNARY(tan) __UNARY(tanh) __UNARY(tgamma) __UNARY(trunc)
__UNARY(isfinite) __UNARY(isinf) __UNARY(isnan) __UNARY(signbit)
__BINARY(atan2) __BINARY(copysign) __BINARY(fdim) __BINARY(fmax) __BINARY(fmin) __BINARY(fmod)
__BINARY(hypot) __BINARY(nextafter) __BINARY(pow) __BINARY(remainder)
#undef __UNARY
#undef __BINARY

template <class __A, class __B, class __C, class __T = __math::__common<__A, __B, __C>>
__device__ __T fma(__A __a, __B __b, __C __c) { return fma(__T(__a), __T(__b), __T(__c)); }

template <class __A, class __T = __math::__common<__A>> __device__ int fpclassify(__A __a) {
    if (isnan(__T(__a))) return FP_NAN;
    if (isinf(__T(__a))) return FP_INFINITE;
    if (__a == 0) return FP_ZERO;
    const __T __smallest_normal = sizeof(__T) == sizeof(float) ? __T(FLT_MIN) : __T(DBL_MIN);
    return fabs(__T(__a)) < __smallest_normal ? FP_SUBNORMAL : FP_NORMAL;
}
template <class __A, class = __math::__common<__A>>
__device__ bool isnormal(__A __a) { return fpclassify(__a) == FP_NORMAL; }

namespace std {
using ::fpclassify; using ::isnormal;
}
#endif

namespace std {
using ::float_t; using ::double_t; using ::abs; using ::isfinite; using ::isinf; using ::isnan;
using ::signbit;
using ::acos; using ::acosf; using ::acosh; using ::acoshf; using ::asin; using ::asinf;
using ::asinh; using ::asinhf; using ::atan; using ::atanf; using ::atan2; using ::atan2f;
using ::atanh; using ::atanhf; using ::cbrt; using ::cbrtf; using ::ceil; using ::ceilf;
using ::copysign; using ::copysignf; using ::cos; using ::cosf; using ::cosh; using ::coshf;
using ::erf; using ::erff; using ::erfc; using ::erfcf; using ::exp; using ::expf;
using ::exp2; using ::exp2f; using ::expm1; using ::expm1f; using ::fabs; using ::fabsf;
using ::fdim; using ::fdimf; using ::floor; using ::floorf; using ::fma; using ::fmaf;
using ::fmax; using ::fmaxf; using ::fmin; using ::fminf; using ::fmod; using ::fmodf;
using ::frexp; using ::frexpf; using ::hypot; using ::hypotf; using ::ilogb; using ::ilogbf;
using ::ldexp; using ::ldexpf; using ::lgamma; using ::lgammaf; using ::llrint; using ::llrintf;
using ::llround; using ::llroundf; using ::log; using ::logf; using ::log10; using ::log10f;
using ::log1p; using ::log1pf; using ::log2; using ::log2f; using ::logb; using ::logbf;
using ::lrint; using ::lrintf; using ::lround; using ::lroundf; using ::modf; using ::modff;
using ::nan; using ::nanf; using ::nearbyint; using ::nearbyintf;
using ::nextafter; using ::nextafterf; using ::pow; using ::powf;
using ::remainder; using ::remainderf; using ::remquo; using ::remquof; using ::rint; using ::rintf;
using ::round; using ::roundf; using ::scalbln; using ::scalblnf; using ::scalbn; using ::scalbnf;
using ::sin; using ::sinf; using ::sinh; using ::sinhf; using ::sqrt; using ::sqrtf;
using ::tan; using ::tanf; using ::tanh; using ::tanhf; using ::tgamma; using ::tgammaf;
using ::trunc; using ::truncf;
}
