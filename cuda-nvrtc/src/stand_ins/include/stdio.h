// <stdio.h> and <cstdio>. NVRTC has `printf` built in, and the rest is for host code only.
#pragma once
#include <cuda-core/config.h>
#include <cuda-core/stddef.h>

typedef struct _IO_FILE FILE;
#define EOF (-1)
#define stdin ((FILE*)0)
#define stdout ((FILE*)0)
#define stderr ((FILE*)0)

__HOST_ONLY(FILE*, fopen)
__HOST_ONLY(int, fclose)
__HOST_ONLY(int, fflush)
__HOST_ONLY(size_t, fread)
__HOST_ONLY(size_t, fwrite)
__HOST_ONLY(int, fprintf)
__HOST_ONLY(int, sprintf)
__HOST_ONLY(int, snprintf)
__HOST_ONLY(int, vfprintf)
__HOST_ONLY(int, vsnprintf)
__HOST_ONLY(int, sscanf)
__HOST_ONLY(int, puts)
__HOST_ONLY(int, fputs)
__HOST_ONLY(int, putchar)
__HOST_ONLY(void, perror)

namespace std {
using ::FILE; using ::fopen; using ::fclose; using ::fflush; using ::fread; using ::fwrite;
using ::printf; using ::fprintf; using ::sprintf; using ::snprintf; using ::vfprintf;
using ::vsnprintf; using ::sscanf; using ::puts; using ::fputs; using ::putchar; using ::perror;
}
