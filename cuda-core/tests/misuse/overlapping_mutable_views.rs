//! Two mutable views of the same elements cannot exist at once.

use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream, mut x: Buffer<u32>) {
    let mut first = x.slice_mut(..2).unwrap();
    // E0499
    let second = x.slice_mut(1..3).unwrap();
    first.copy_from(stream, &second).unwrap();
}

fn main() {}
