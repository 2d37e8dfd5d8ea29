//! A buffer cannot be passed by reference while `in_place` borrows it.

use cuda_core::{Buffer, Grid, Kernel, Stream};

type Add = Kernel<(*const f32, *const f32, *mut f32)>;

fn misuse(kernel: Add, stream: &Stream, grid: Grid, mut x: Buffer<f32>) {
    let both = x.in_place();
    // E0502
    unsafe { kernel.launch(stream, grid, (&x, both, both)) }.unwrap();
}

fn main() {}
