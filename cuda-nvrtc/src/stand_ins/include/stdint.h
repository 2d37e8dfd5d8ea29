// <stdint.h> and <cstdint>.
//
// Under NVRTC, libcu++ and <cuda_pipeline.h> declare these types too, and a type may be declared
// twice only in the same way. That is why the 64-bit types are `long long`, although Linux uses
// `long`.
#pragma once
#include <cuda-core/config.h>
#include <cuda-core/limits.h>

typedef signed char int8_t, int_least8_t, int_fast8_t;
typedef unsigned char uint8_t, uint_least8_t, uint_fast8_t;
typedef short int16_t, int_least16_t, int_fast16_t;
typedef unsigned short uint16_t, uint_least16_t, uint_fast16_t;
typedef int int32_t, int_least32_t, int_fast32_t;
typedef unsigned int uint32_t, uint_least32_t, uint_fast32_t;
typedef long long int64_t, int_least64_t, int_fast64_t;
typedef unsigned long long uint64_t, uint_least64_t, uint_fast64_t;
typedef long long intptr_t, intmax_t;
typedef unsigned long long uintptr_t, uintmax_t;

namespace std {
using ::int8_t; using ::int_least8_t; using ::int_fast8_t;
using ::uint8_t; using ::uint_least8_t; using ::uint_fast8_t;
using ::int16_t; using ::int_least16_t; using ::int_fast16_t;
using ::uint16_t; using ::uint_least16_t; using ::uint_fast16_t;
using ::int32_t; using ::int_least32_t; using ::int_fast32_t;
using ::uint32_t; using ::uint_least32_t; using ::uint_fast32_t;
using ::int64_t; using ::int_least64_t; using ::int_fast64_t;
using ::uint64_t; using ::uint_least64_t; using ::uint_fast64_t;
using ::intptr_t; using ::intmax_t;
using ::uintptr_t; using ::uintmax_t;
}

#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN LLONG_MIN
#define INT64_MAX LLONG_MAX
#define UINT64_MAX ULLONG_MAX

#define INT_LEAST8_MIN INT8_MIN
#define INT_LEAST8_MAX INT8_MAX
#define UINT_LEAST8_MAX UINT8_MAX
#define INT_LEAST16_MIN INT16_MIN
#define INT_LEAST16_MAX INT16_MAX
#define UINT_LEAST16_MAX UINT16_MAX
#define INT_LEAST32_MIN INT32_MIN
#define INT_LEAST32_MAX INT32_MAX
#define UINT_LEAST32_MAX UINT32_MAX
#define INT_LEAST64_MIN INT64_MIN
#define INT_LEAST64_MAX INT64_MAX
#define UINT_LEAST64_MAX UINT64_MAX

#define INT_FAST8_MIN INT8_MIN
#define INT_FAST8_MAX INT8_MAX
#define UINT_FAST8_MAX UINT8_MAX
#define INT_FAST16_MIN INT16_MIN
#define INT_FAST16_MAX INT16_MAX
#define UINT_FAST16_MAX UINT16_MAX
#define INT_FAST32_MIN INT32_MIN
#define INT_FAST32_MAX INT32_MAX
#define UINT_FAST32_MAX UINT32_MAX
#define INT_FAST64_MIN INT64_MIN
#define INT_FAST64_MAX INT64_MAX
#define UINT_FAST64_MAX UINT64_MAX

#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define SIZE_MAX UINT64_MAX

#ifndef INT8_C
#define INT8_C(__value) __value
#define UINT8_C(__value) __value
#define INT16_C(__value) __value
#define UINT16_C(__value) __value
#define INT32_C(__value) __value
#define UINT32_C(__value) __value##U
#define INT64_C(__value) __value##LL
#define UINT64_C(__value) __value##ULL
#define INTMAX_C(__value) __value##LL
#define UINTMAX_C(__value) __value##ULL
#endif
