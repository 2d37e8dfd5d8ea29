use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream, mut x: Buffer<u32>) {
    let mut first = x.slice_mut(..2).unwrap();
    let second = x.slice_mut(1..3).unwrap();
    first.copy_from(stream, &second).unwrap();
}

fn main() {}

    // E0499