// <time.h> and <ctime>. NVRTC has `clock` and `clock_t` built in.
#pragma once
#include <cuda-core/config.h>

typedef long long time_t; // As libcu++ declares it.

__HOST_ONLY(time_t, time)

namespace std {
using ::clock; using ::clock_t; using ::time; using ::time_t;
}
