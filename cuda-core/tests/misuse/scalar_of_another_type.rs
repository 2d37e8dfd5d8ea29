//! A scalar argument must have the type of the kernel's parameter.

use cuda_core::{Buffer, Grid, Kernel, Stream};

type Scale = Kernel<(f32, *const f32, *mut f32)>;

fn misuse(kernel: Scale, stream: &Stream, grid: Grid, x: &Buffer<f32>, y: &mut Buffer<f32>) {
    // E0277 `f64` cannot be passed for a kernel parameter of type `f32`
    unsafe { kernel.launch(stream, grid, (2.0f64, x, y)) }.unwrap();
}

fn main() {}
