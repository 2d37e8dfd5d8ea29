//! The key under which an image is cached.

use cuda_sys::ext::LibraryFile;
use cuda_sys::ext::wire::Writer;

/// The encoding of everything that determines an image, except the contents of header files. An
/// entry stores its whole key, so a collision of hashes cannot return the wrong image.
pub(crate) type Key = Writer;

/// Starts a key with the name of a `task` and the identity of the library that performs it.
pub(crate) fn start_key(task: &str, tool: &LibraryFile) -> Key {
    let mut key = Key::default();
    key.bytes(task);
    key.path(tool.path());
    key.list(tool.size_and_mtime().into_iter(), Key::number);
    key
}
