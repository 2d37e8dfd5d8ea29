//! The module `cudarc`. cudarc loads the driver by itself, so nearly all of these tests need a GPU.
//! They also need cuBLAS, cuRAND and `libnccl.so` on the loader's path.

mod blas;
mod nccl;
mod rng;
mod slices;

use cuda_core::{Buffer, Stream};

use crate::fixture::*;

/// Returns a buffer that gets `values` only after a delay, so that unordered work reads zeros.
fn late(stream: &Stream, values: &[f32]) -> Buffer<f32> {
    let source = Buffer::from_slice(stream, values).unwrap();
    let mut buffer = Buffer::zeros(stream, values.len()).unwrap();
    copy_after(stream, &source.cast().unwrap(), &mut buffer.cast_mut().unwrap(), SLOW);
    buffer
}

/// Returns small whole numbers, whose products and sums are exact.
fn numbers(len: usize, seed: u64) -> Vec<f32> {
    (0..len as u64).map(|index| (scramble(seed << 32 | index) % 5) as f32 - 2.0).collect()
}
