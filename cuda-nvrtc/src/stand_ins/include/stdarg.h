// <stdarg.h> and <cstdarg>. NVRTC has `va_list` and its macros built in.
#pragma once

namespace std {
using ::va_list;
}
