//! A view cannot outlive its buffer, even after a cast.

use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream, x: Buffer<u32>) {
    let view = x.slice(..2).unwrap().cast::<u8>().unwrap();
    // E0505
    drop(x);
    view.to_vec(stream).unwrap();
}

fn main() {}
