use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream, mut x: Buffer<f32>) {
    // E0502
    stream.with_raw((&x, &mut x), |_, _| ()).unwrap();
}

fn main() {}
