//! One input of a link, after any compilation.

use cuda_sys::Image;

#[derive(Clone)]
pub(super) struct Input {
    /// What diagnostics call the input. The name is also part of the link's cache key.
    pub(super) name: String,
    pub(super) image: Image,
}
