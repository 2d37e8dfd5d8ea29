//! A `*mut` parameter needs a mutable borrow of its buffer.

use cuda_core::{Buffer, Grid, Kernel, Stream};

type Scale = Kernel<(f32, *const f32, *mut f32)>;

fn misuse(kernel: Scale, stream: &Stream, grid: Grid, x: &Buffer<f32>) {
    // E0277 `&Buffer<f32>` cannot be passed for a kernel parameter of type `*mut f32`
    unsafe { kernel.launch(stream, grid, (2.0, x, x)) }.unwrap();
}

fn main() {}
