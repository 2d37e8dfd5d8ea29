//! A launch cannot borrow one buffer both for reading and for writing.

use cuda_core::{Buffer, Grid, Kernel, Stream};

type Scale = Kernel<(f32, *const f32, *mut f32)>;

fn misuse(kernel: Scale, stream: &Stream, grid: Grid, mut x: Buffer<f32>) {
    // E0502
    unsafe { kernel.launch(stream, grid, (2.0, &x, &mut x)) }.unwrap();
}

fn main() {}
