//! A host guard cannot outlive its buffer.

use cuda_core::PinnedBuffer;

fn misuse(pinned: PinnedBuffer<u32>) -> u32 {
    let guard = pinned.read().unwrap();
    // E0505
    drop(pinned);
    guard[0]
}

fn main() {}
