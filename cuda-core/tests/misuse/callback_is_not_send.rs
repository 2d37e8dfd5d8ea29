//! A host callback runs on another thread, so it must be `Send`.

use cuda_core::Stream;

fn misuse(stream: &Stream, shared: std::rc::Rc<u32>) {
    // E0277
    stream.host_callback(move || drop(shared.clone())).unwrap();
}

fn main() {}
