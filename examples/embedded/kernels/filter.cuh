#pragma once

struct Filter {
    float gain;
    int limit;

    __device__ float operator()(float x) const { return fminf(gain * x, limit); }
};
