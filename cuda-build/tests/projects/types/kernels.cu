#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

enum Colour { Red };
enum class Small : unsigned char { One };
struct Incomplete;
struct Unnamed { double a, b; };
struct Camera { float zoom; };
struct __align__(64) CUtensorMap_st { unsigned long long opaque[16]; };
struct __attribute__((packed)) Packed { char small; int large; };

namespace ops {
template <class T, int N> struct Tile { char tag; T cells[N]; };
template <class T, int N> __global__ void sum(const T (*rows)[N][37]) {}
__constant__ float4 table[2][3];
}

typedef struct {
    int type;
    float4 colour;
    ops::Tile<short, 3> tile;
    bool is_wet;
    float* __restrict__ pixels;
} Brush;

__device__ Packed load;

__global__ void scalars(bool, char, signed char, unsigned short, long, size_t, double, Colour, Small,
                        uchar4, dim3) {}
__global__ void halves(__half, __nv_bfloat16, __half2*, const __nv_bfloat162*, __nv_fp8_e4m3,
                       const __nv_fp8x4_e5m2*) {}
__global__ void pointers(const void*, Incomplete*, bool*, const float* const*, int&, const float4*,
                         void (*)(int)) {}
__global__ void structs(Unnamed, const Unnamed*, Packed) {}
__global__ void bindings(unsigned long long, void*, Camera, const __grid_constant__ CUtensorMap_st) {}
#define EIGHT int, int, int, int, int, int, int, int
__global__ void many(EIGHT, EIGHT, EIGHT, EIGHT, int) {}
__global__ void move() {}
__global__ void module() {}
__global__ void twice(int) {}
__global__ void twice(float) {}

__global__ void paint(Brush brush, const Packed* packed) {
    brush.pixels[0] = brush.type;
    brush.pixels[1] = brush.colour.w;
    brush.pixels[2] = brush.tile.cells[2] + brush.tile.tag;
    brush.pixels[3] = brush.is_wet;
    brush.pixels[4] = packed[1].large;
}
