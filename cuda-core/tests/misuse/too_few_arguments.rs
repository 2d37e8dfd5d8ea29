//! A launch needs an argument for each of the kernel's parameters.

use cuda_core::{Buffer, Grid, Kernel, Stream};

type Scale = Kernel<(f32, *const f32, *mut f32)>;

fn misuse(kernel: Scale, stream: &Stream, grid: Grid, x: &Buffer<f32>) {
    // E0277 do not match the signature
    unsafe { kernel.launch(stream, grid, (2.0, x)) }.unwrap();
}

fn main() {}
