//! A shared view cannot be written to.

use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream, x: &Buffer<u32>) {
    // E0596
    x.slice(..1).unwrap().fill(stream, 0).unwrap();
}

fn main() {}
