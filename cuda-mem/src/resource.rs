//! Where buffers get their memory.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::{Device, Stream};

use crate::{Error, ErrorKind, Pending, Result};

/// A range of device memory on its way from or to a [`MemoryResource`].
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "a block that is not given back is leaked"]
pub struct Block {
    /// The first byte.
    pub address: u64,
    /// What was asked for.
    pub layout: Layout,
    /// The resource's own note, which comes back unchanged.
    pub token: u64,
    /// Queued work that may still touch the bytes. Their next user is ordered after it.
    pub pending: Pending,
}

impl Block {
    /// A block that no queued work touches, with a token of 0.
    #[inline]
    pub fn new(address: u64, layout: Layout) -> Self {
        Self { address, layout, token: 0, pending: Pending::default() }
    }
}

/// A source of device memory.
///
/// Memory is freed while work on it may still be queued. A resource either waits for that work, or
/// passes it on with the block when it hands the bytes out again.
///
/// # Safety
///
/// A block must be memory of the stream's device that fits its layout, overlaps no other live
/// block, and stays valid until it is given back and its `pending` has finished. When it is handed
/// out, its `pending` must include all unfinished work that touches it.
pub unsafe trait MemoryResource: Send + Sync + 'static {
    /// A block for `layout`, which will mostly be used on `stream`. Buffers never ask for 0 bytes.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`], or [`ErrorKind::InvalidArgument`] for another device's stream.
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block>;

    /// Takes a block back. Cannot fail: a resource that cannot free it leaks it.
    ///
    /// # Safety
    ///
    /// `block` must come from this resource, unchanged but for `pending`, which must include all
    /// unfinished work that touches it.
    unsafe fn deallocate(&self, block: Block);

    /// Gives memory that it keeps for reuse back to where it came from. May block.
    fn trim(&self) {}
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        // SAFETY: it forwards every call, and keeps the resource alive.
        unsafe impl<R: MemoryResource + ?Sized> MemoryResource for $pointer {
            #[inline]
            fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
                (**self).allocate(stream, layout)
            }

            #[inline]
            unsafe fn deallocate(&self, block: Block) {
                // SAFETY: the block came from the resource behind the pointer.
                unsafe { (**self).deallocate(block) }
            }

            fn trim(&self) {
                (**self).trim();
            }
        }
    )*};
}
pointers!(Arc<R>, &'static R);

/// Fails unless `stream` is one of `device`.
#[inline]
pub(crate) fn check_device(device: &Device, stream: &Stream) -> Result<()> {
    #[cold]
    fn refusal(device: &Device, stream: &Stream) -> Error {
        let message = format!("memory of {device:?} cannot be allocated on {stream:?}");
        Error::new(ErrorKind::InvalidArgument, message)
    }
    if stream.device() == device { Ok(()) } else { Err(refusal(device, stream)) }
}
