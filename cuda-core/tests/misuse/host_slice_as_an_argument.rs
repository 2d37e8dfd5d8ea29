//! A slice of host memory cannot be passed for a kernel's pointer parameter.

use cuda_core::{Buffer, Grid, Kernel, Stream};

type Scale = Kernel<(f32, *const f32, *mut f32)>;

fn misuse(kernel: Scale, stream: &Stream, grid: Grid, x: &[f32], y: &mut Buffer<f32>) {
    // E0277 `&[f32]` cannot be passed for a kernel parameter of type `*const f32`
    unsafe { kernel.launch(stream, grid, (2.0, x, y)) }.unwrap();
}

fn main() {}
