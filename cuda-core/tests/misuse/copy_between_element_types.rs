//! Both sides of a copy must have the same element type.

use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream, x: &Buffer<f32>, y: &mut Buffer<u32>) {
    // E0308
    y.copy_from(stream, x).unwrap();
}

fn main() {}
