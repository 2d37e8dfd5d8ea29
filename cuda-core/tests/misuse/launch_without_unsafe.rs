//! Launching a kernel is unsafe.

use cuda_core::{Buffer, Grid, Kernel, Stream};

type Scale = Kernel<(f32, *const f32, *mut f32)>;

fn misuse(kernel: Scale, stream: &Stream, grid: Grid, x: &Buffer<f32>, y: &mut Buffer<f32>) {
    // E0133
    kernel.launch(stream, grid, (2.0, x, y)).unwrap();
}

fn main() {}
