//! The trait that every source of buffer memory implements, and helpers for implementing it.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, Error, MemoryKind, Pending, Result, Stream};

/// A range of memory that a [`MemoryResource`] hands out or takes back.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "a block that is not given back is leaked"]
pub struct Block {
    /// The address of the first byte.
    pub address: u64,
    /// The size and alignment that were requested.
    pub layout: Layout,
    /// A value for the resource's own use, which comes back unchanged when the block is freed.
    pub token: u64,
    /// Queued work that may still access the block. The block's next user is ordered after it.
    pub pending: Pending,
}

impl Block {
    /// Creates a block with no pending work and a token of 0.
    #[inline]
    pub fn new(address: u64, layout: Layout) -> Self {
        Self { address, layout, token: 0, pending: Pending::default() }
    }
}

/// A source of memory, all of one [kind](Self::kind).
///
/// A block may be freed while work on it is still queued. The resource then either waits for that
/// work, or passes it on in [`Block::pending`] when it hands the same bytes out again.
///
/// # Safety
///
/// Every block that an implementation hands out must meet these conditions:
///
/// - It fits its layout, and overlaps no other live block.
/// - It stays valid until it has been given back and its `pending` work has finished.
/// - Its `pending` includes all unfinished work that accesses it.
/// - It is of the resource's kind, which never changes.
/// - If it is device memory, it is on the stream's device. Any other memory is initialised, and has
///   the same address on the host and on each device that is said to reach it.
pub unsafe trait MemoryResource: Send + Sync + 'static {
    /// Allocates a block for `layout`, which will mostly be used on `stream`. Buffers never ask for
    /// 0 bytes. Each resource documents whether this blocks the host.
    ///
    /// # Errors
    ///
    /// Fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is not enough memory, and
    /// with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the stream belongs to a
    /// device that the resource does not serve.
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block>;

    /// Takes a block back. This may block the host until the block's `pending` work has finished.
    /// It cannot fail: a resource that is unable to free a block leaks it.
    ///
    /// # Safety
    ///
    /// `block` must come from this resource, and be unchanged except for `pending`. That field must
    /// include all unfinished work that accesses the block.
    unsafe fn deallocate(&self, block: Block);

    /// The kind of memory that the resource hands out, which says whether the host can access it.
    fn kind(&self) -> MemoryKind;

    /// Whether kernels on `device` can use the resource's blocks. A graph asks this while it is
    /// locked, so an implementation must not allocate or use a graph.
    fn is_reachable_from(&self, device: &Device) -> bool;

    /// Releases the free memory that the resource keeps for reuse. This may block the host until
    /// the work on that memory has finished.
    fn trim(&self) {}

    /// Whether the resource can allocate for the streams of `device`.
    /// [`set_default_resource`](crate::set_default_resource) asks this.
    fn serves(&self, _device: &Device) -> bool {
        true
    }

    /// Counts `bytes` against the resource's limit as if it had allocated them, until they are
    /// [refunded](Self::refund).
    ///
    /// An [`Arena`](crate::Arena) calls this on the device's default resource as it grows, because
    /// it serves buffers in that resource's place. A resource that wraps another should pass the
    /// call on.
    ///
    /// # Errors
    ///
    /// Fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the bytes do not fit under the
    /// limit. Nothing is counted then.
    fn charge(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Stops counting `bytes` of those that have been [charged](Self::charge).
    fn refund(&self, _bytes: usize) {}
}

/// Implements every method but `allocate` and `deallocate` by calling that of a wrapped resource.
/// Write `forward_to_upstream!(this => this.field)`, where `this` stands for `self`. Add
/// `, except charges` to implement `charge` and `refund` yourself.
macro_rules! forward_to_upstream {
    ($this:ident => $upstream:expr) => {
        forward_to_upstream!($this => $upstream, except charges);

        fn charge(&self, bytes: usize) -> cuda_driver::Result<()> {
            let $this = self;
            $upstream.charge(bytes)
        }

        fn refund(&self, bytes: usize) {
            let $this = self;
            $upstream.refund(bytes);
        }
    };
    ($this:ident => $upstream:expr, except charges) => {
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

        fn serves(&self, device: &cuda_driver::Device) -> bool {
            let $this = self;
            $upstream.serves(device)
        }
    };
}
pub(crate) use forward_to_upstream;

macro_rules! impl_for_pointers {
    ($($pointer:ty),*) => {$(
        // SAFETY: the pointer keeps the resource alive, and every call is forwarded to it.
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

            forward_to_upstream!(this => (**this));
        }
    )*};
}
impl_for_pointers!(Arc<R>, &'static R);

/// Fails unless `stream` belongs to `device`.
#[inline]
pub(crate) fn check_device(device: &Device, stream: &Stream) -> Result<()> {
    #[cold]
    fn wrong_device(device: &Device, stream: &Stream) -> Error {
        invalid(format!("memory of {device:?} cannot be allocated on {stream:?}"))
    }
    if stream.device() == device { Ok(()) } else { Err(wrong_device(device, stream)) }
}
