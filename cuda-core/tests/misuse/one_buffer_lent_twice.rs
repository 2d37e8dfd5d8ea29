//! `with_raw` cannot borrow one buffer both for reading and for writing.

use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream, mut x: Buffer<f32>) {
    // E0502
    stream.with_raw((&x, &mut x), |_, _| ()).unwrap();
}

fn main() {}
