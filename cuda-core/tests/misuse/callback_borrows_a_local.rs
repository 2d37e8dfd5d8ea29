//! A host callback runs later, so it cannot borrow a local variable.

use cuda_core::Stream;

fn misuse(stream: &Stream, mut count: u32) {
    // E0373
    stream.host_callback(|| count += 1).unwrap();
}

fn main() {}
