//! Tests 8-bit floats and packed 16-bit floats, as arguments and as elements.

use cuda_core::dlpack::Element;
use cuda_core::{
    Arch, Buffer, ErrorKind, F8E4M3, F8E5M2, Grid, Module, Pod, Program, Value, bf16, f16,
};

use crate::errors::assert_fails;
use crate::fixture::*;

const SOURCE: &str = "
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
template <class T> __global__ void store(T value, T* out) { *out = value; }
template <class To, class From> __global__ void convert(const From* in, To* out, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = To(in[i]);
}
";

/// Passes `value` for a parameter of the type `cpp`, and returns what the kernel stores.
fn stored<T: Value + Pod>(cpp: &str, value: T) -> cuda_core::Result<T> {
    let [stream] = streams();
    let name = format!("store<{cpp}>");
    let module = cuda_core::build(&device(), &Program::new(SOURCE).kernel(&name))?;
    let mut out = Buffer::<T>::zeros(&stream, 1)?;
    // SAFETY: the kernel writes one value.
    unsafe {
        module.kernel::<(T, *mut T)>(&name)?.launch(&stream, one_thread(), (value, &mut out))
    }?;
    out.get(&stream, 0)
}

#[test]
fn small_and_packed_floats_are_values_and_elements() {
    let values = [1.5, -2.0, 0.25, 3.0];
    let e4m3 = values.map(F8E4M3::from_f32);
    let e5m2 = values.map(F8E5M2::from_f32);
    assert_eq!(stored("__nv_fp8_e4m3", e4m3[0]).unwrap(), e4m3[0]);
    assert_eq!(stored("__nv_fp8_storage_t", e4m3[0]).unwrap(), e4m3[0]);
    assert_eq!(stored("__nv_fp8_e5m2", 7u8).unwrap(), 7);
    assert_eq!(stored("__nv_fp8x4_e5m2", e5m2).unwrap(), e5m2);
    let halves = [1.5, -2.0].map(f16::from_f32);
    assert_eq!(stored("__half2", halves).unwrap(), halves);
    let brains = [1.5, -2.0].map(bf16::from_f32);
    assert_eq!(stored("__nv_bfloat162", brains).unwrap(), brains);

    let kind = ErrorKind::TypeMismatch;
    assert_fails(stored("__nv_fp8_e5m2", e4m3[0]), kind, &["expected the format e5m2, found e4m3"]);
    assert_fails(stored("__nv_fp8x4_e4m3", e5m2), kind, &["expected the format e4m3, found e5m2"]);
    assert_fails(stored("__nv_fp8x2_e4m3", e4m3), kind, &["expected 2 bytes, found 4"]);
    assert_fails(stored("__half2", brains), kind, &["expected `__half`"]);
}

#[test]
fn eight_bit_floats_have_the_dlpack_codes_of_pytorchs() {
    assert_eq!([F8E4M3::TYPE, F8E5M2::TYPE].map(|it| (it.code(), it.size())), [(10, 1), (12, 1)]);
}

fn converted<To: Pod, From: Pod>(arch: Arch, types: &str, values: &[From]) -> Vec<To> {
    let [stream] = streams();
    let name = format!("convert<{types}>");
    let image = Program::new(SOURCE).kernel(&name).to_ptx(arch).unwrap();
    let module = Module::load(&device(), &image).unwrap();
    let convert = module.kernel::<(*const From, *mut To, u32)>(&name).unwrap();
    let n = values.len() as u32;
    let input = Buffer::from_slice(&stream, values).unwrap();
    let mut output = Buffer::<To>::zeros(&stream, values.len()).unwrap();
    let grid = Grid::new([n.div_ceil(256)], [256]);
    // SAFETY: the kernel converts `n` values, which both buffers have.
    unsafe { convert.launch(&stream, grid, (&input, &mut output, n)) }.unwrap();
    output.to_vec(&stream).unwrap()
}

/// Before compute capability 8.9, CUDA's header converts without special instructions.
#[test]
fn the_host_converts_eight_bit_floats_as_cudas_header_does() {
    assert_conversions_agree(Arch::new(8, 0));
}

#[test]
fn the_host_converts_eight_bit_floats_as_the_hardware_does() {
    assert_conversions_agree(device().arch());
}

/// Widens every 8-bit float, and narrows every number that an `f16` can hold.
fn assert_conversions_agree(arch: Arch) {
    let floats = Vec::from_iter((0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()));
    let floats = Vec::from_iter(floats.into_iter().filter(|float| !float.is_nan()));
    macro_rules! compare {
        ($rust:ty, $cpp:literal) => {
            let all = Vec::from_iter((0..=u8::MAX).map(<$rust>::from_bits));
            for (small, wide) in
                all.iter().zip(converted::<f32, _>(arch, concat!("float, ", $cpp), &all))
            {
                let on_host = small.to_f32();
                let is_same = on_host == wide || (on_host.is_nan() && wide.is_nan());
                assert!(is_same, "{:#x} is {on_host} on the host, not {wide}", small.to_bits());
            }
            let narrowed = converted::<$rust, _>(arch, concat!($cpp, ", float"), &floats);
            for (&wide, small) in floats.iter().zip(narrowed) {
                assert_eq!(<$rust>::from_f32(wide).to_bits(), small.to_bits(), "{wide}");
            }
        };
    }
    compare!(F8E4M3, "__nv_fp8_e4m3");
    compare!(F8E5M2, "__nv_fp8_e5m2");
}
