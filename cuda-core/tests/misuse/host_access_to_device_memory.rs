//! The host cannot index into a buffer.

use cuda_core::Buffer;

fn misuse(x: &Buffer<u32>) -> u32 {
    // E0608
    x[0]
}

fn main() {}
