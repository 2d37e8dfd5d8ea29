//! Pinned memory cannot be the target of a copy while the host is reading it through a guard.

use cuda_core::{Buffer, PinnedBuffer, Stream};

fn misuse(stream: &Stream, x: &Buffer<u32>, mut pinned: PinnedBuffer<u32>) -> u32 {
    let guard = pinned.read().unwrap();
    // E0502
    pinned.copy_from(stream, x).unwrap();
    guard[0]
}

fn main() {}
