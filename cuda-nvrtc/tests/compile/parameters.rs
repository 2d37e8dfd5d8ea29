//! Tests that the number of each kernel's parameters is read correctly from real images.

use cuda_nvrtc::{Arch, Cache, CompileOption, Image, Linker, supported_archs};
use cuda_sys::ext::parameter_counts;

use crate::support::*;

const SOURCE: &str = r#"
    struct Empty {};
    struct alignas(64) Aligned { char bytes[128]; };
    template <int N> struct Bytes { char bytes[N]; };
    __device__ __noinline__ int helper(int a, int b) { return a / b; }
    extern "C" {
        __global__ void none() {}
        __global__ void unused(char, Empty, double, short) {}
        __global__ void calls(int* p, int n) { *p = helper(*p, n); }
        __global__ void aligned(char c, const __grid_constant__ Aligned a, char* p) { *p = a.bytes[c]; }
        __global__ void full(Bytes<4088> b, char* p) { *p = b.bytes[9]; }
        __global__ void large(int n, Bytes<5000> b, char* p) { *p = b.bytes[4999] + n; }
        __global__ void largest(Bytes<32000> b, char* p, char c) { *p = b.bytes[31999] + c; }
    }
    template <class T> __global__ void generic(T* p, T value) { *p = value; }"#;

/// The symbol of each kernel in [`SOURCE`], with its number of parameters.
const COUNTS: [(&str, usize); 8] = [
    ("none", 0),
    ("unused", 4),
    ("calls", 2),
    ("aligned", 3),
    ("full", 2),
    ("large", 3),
    ("largest", 3),
    ("_Z7genericIfEvPT_S0_", 2),
];

#[track_caller]
fn assert_counted(image: &Image, arch: Arch) {
    let counts = parameter_counts(image);
    for (kernel, count) in COUNTS {
        assert_eq!(counts.get(kernel), Some(&count), "{kernel} in {image:?} for {arch}");
    }
}

#[test]
fn parameters_are_counted_for_every_architecture() {
    let program = uncached(SOURCE).kernel("generic<float>");
    // Older architectures take at most 4 KiB of parameters.
    let archs = supported_archs().unwrap().into_iter().filter(|arch| arch.major() >= 7);
    for arch in archs.chain([ARCH.specific()]) {
        assert_counted(&program.to_cubin(arch).unwrap(), arch);
        assert_counted(&program.to_ptx(arch).unwrap(), arch);
    }
}

#[test]
fn parameters_are_counted_in_linked_and_debuggable_images() {
    let program = uncached(SOURCE).kernel("generic<float>");
    for arch in [Arch::new(7, 5), ARCH, *supported_archs().unwrap().last().unwrap()] {
        let debuggable = program.clone().option(CompileOption::DebugInfo);
        assert_counted(&debuggable.to_cubin(arch).unwrap(), arch);
        assert_counted(&debuggable.to_ptx(arch).unwrap(), arch);

        let linker = Linker::new().cache(&Cache::off());
        let optimised = linker.clone().program(program.clone());
        assert_counted(&optimised.to_cubin(arch).unwrap(), arch);
        assert_counted(&optimised.to_ptx(arch).unwrap(), arch);

        let relocatable = program.clone().option(CompileOption::Relocatable).to_cubin(arch);
        assert_counted(&linker.image(relocatable.unwrap()).to_cubin(arch).unwrap(), arch);
    }
}
