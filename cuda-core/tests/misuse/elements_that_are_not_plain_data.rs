use cuda_core::{Buffer, Stream};

fn misuse(stream: &Stream) {
    // E0277
    let _: Result<Buffer<bool>, _> = Buffer::zeros(stream, 1);
}

fn main() {}
