//! Where buffers get their memory.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, Error, MemoryKind, Pending, Result, Shortage, Stream};

/// A range of memory on its way from or to a [`MemoryResource`].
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

/// A source of memory, all of one [kind](Self::kind).
///
/// Memory is freed while work on it may still be queued. A resource either waits for that work, or
/// passes it on with the block when it hands the bytes out again.
///
/// # Safety
///
/// A block must fit its layout, overlap no other live block, and stay valid until it is given back
/// and its `pending` has finished. When it is handed out, its `pending` must include all unfinished
/// work that touches it.
///
/// It must be of the resource's kind, which never changes. Device memory must be on the stream's
/// device. Any other must be initialised, and at the same address for the host and for each device
/// that is said to reach it.
pub unsafe trait MemoryResource: Send + Sync + 'static {
    /// A block for `layout`, which will mostly be used on `stream`. Buffers never ask for 0 bytes.
    /// It may block, which each resource says.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory), or
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for another device's stream.
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block>;

    /// Takes a block back. Cannot fail: a resource that cannot free it leaks it. It may block until
    /// `pending` has finished.
    ///
    /// # Safety
    ///
    /// `block` must come from this resource, unchanged but for `pending`, which must include all
    /// unfinished work that touches it.
    unsafe fn deallocate(&self, block: Block);

    /// What its blocks are, which says whether the host can reach them.
    fn kind(&self) -> MemoryKind;

    /// Whether kernels on `device` can use its blocks.
    fn is_reachable_from(&self, device: &Device) -> bool;

    /// Gives memory that it keeps for reuse back to where it came from. May block until the work on
    /// that has finished.
    fn trim(&self) {}
}

/// The methods that a resource leaves to the one that it wraps.
macro_rules! forward_questions {
    ($this:ident => $upstream:expr) => {
        #[inline]
        fn kind(&self) -> cuda_driver::MemoryKind {
            let $this = self;
            $upstream.kind()
        }

        fn is_reachable_from(&self, device: &cuda_driver::Device) -> bool {
            let $this = self;
            $upstream.is_reachable_from(device)
        }

        fn trim(&self) {
            let $this = self;
            $upstream.trim();
        }
    };
}
pub(crate) use forward_questions;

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

            forward_questions!(this => (**this));
        }
    )*};
}
pointers!(Arc<R>, &'static R);

/// The refusal of a source that has `live` bytes allocated of `limit`, and knows of no holes.
pub(crate) fn refusal_at_limit(requested: usize, live: usize, held: usize, limit: usize) -> Error {
    let mut shortage = Shortage::default();
    (shortage.requested, shortage.largest_free) = (requested, limit - live);
    (shortage.live, shortage.held, shortage.limit) = (live, held, limit);
    shortage.into()
}

/// Fails unless `stream` is one of `device`.
#[inline]
pub(crate) fn check_device(device: &Device, stream: &Stream) -> Result<()> {
    #[cold]
    fn refusal(device: &Device, stream: &Stream) -> Error {
        let message = format!("memory of {device:?} cannot be allocated on {stream:?}");
        invalid(message)
    }
    if stream.device() == device { Ok(()) } else { Err(refusal(device, stream)) }
}
