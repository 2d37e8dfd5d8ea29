//! A buffer's elements must be valid for any bytes, and `bool` is not.

use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream) {
    // E0277
    let _: Result<Buffer<bool>, _> = Buffer::zeros(stream, 1);
}

fn main() {}
