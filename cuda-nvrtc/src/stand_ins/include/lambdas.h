// Comes before a program whose host code has `__device__` lambdas, which NVRTC rejects. The word is
// not needed in such a program, because all code and all variables are on the device by default.
#pragma once

#undef __device__
#define __device__
