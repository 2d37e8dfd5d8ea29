use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream, x: &Buffer<u32>) {
    x.slice(..1).unwrap().fill(stream, 0).unwrap();
    // E0596
}

fn main() {}
