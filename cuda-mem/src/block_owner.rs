//! The owner of a buffer's allocation, which returns the block to its resource in the end.

use std::alloc::Layout;
use std::any::Any;
use std::sync::Arc;

use cuda_driver::ext::memory::{Owner, adopt, array_layout, downcast_owner};
use cuda_driver::{Device, MemoryKind, OwnedSlice, Pending, Pod, Result, Stream, ext};

use crate::default::BuiltIn;
use crate::resource::{Block, MemoryResource};

/// A resource, and the fields of a [`Block`] that came from it. The block's pending work is not
/// here, because the allocation tracks it. An empty block never came from the resource.
struct BlockOwner<R> {
    resource: R,
    address: u64,
    layout: Layout,
    token: u64,
}

impl<R: MemoryResource + Clone> Owner for BlockOwner<R> {
    #[inline]
    fn release(&mut self, pending: Pending) {
        let Self { address, layout, token, .. } = *self;
        if layout.size() > 0 {
            // SAFETY: the resource gave these fields, and `pending` is all work on the allocation.
            unsafe { self.resource.deallocate(Block { address, layout, token, pending }) };
        }
    }

    #[inline]
    fn kind(&self) -> MemoryKind {
        self.resource.kind()
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        self.resource.is_reachable_from(device)
    }
}

/// Allocates `len` elements from `resource`. They go back to the resource when the result, and
/// everything that refers to it, has been dropped.
#[inline]
pub(crate) fn allocate<T: Pod>(
    stream: &Stream,
    len: usize,
    resource: impl MemoryResource + Clone,
) -> Result<OwnedSlice<T>> {
    ext::base::check()?;
    let layout = array_layout::<T>(len)?;
    let Block { address, layout, token, pending } = if layout.size() == 0 {
        Block::new(0, layout)
    } else {
        resource.allocate(stream, layout)?
    };
    let owner = BlockOwner { resource, address, layout, token };
    // SAFETY: `MemoryResource` promises that the block fits its layout, is of the resource's kind,
    // and is valid until the owner gives it back.
    Ok(unsafe { adopt(stream.device(), address, len, pending, owner) })
}

/// Where a buffer's memory came from, and so where its copies are allocated.
pub(crate) enum Source {
    BuiltIn(BuiltIn),
    Arena,
    Other(Arc<dyn MemoryResource>),
}

/// Finds a buffer's [`Source`] from the owner of its allocation. A buffer keeps the function for
/// its own type of owner, which costs less than keeping a second handle to its resource.
pub(crate) type SourceOf = fn(&dyn Owner) -> Source;

/// The [`SourceOf`] for memory that [`allocate`] took from a resource of type `R`.
pub(crate) fn source_of<R: MemoryResource + Clone>(owner: &dyn Owner) -> Source {
    let resource = &downcast_owner::<BlockOwner<R>>(owner).resource;
    let any = resource as &dyn Any;
    if let Some(&built_in) = any.downcast_ref::<BuiltIn>() {
        return Source::BuiltIn(built_in);
    }
    // A buffer that keeps growing must not wrap its resource in one more `Arc` each time.
    match any.downcast_ref::<Arc<dyn MemoryResource>>() {
        Some(shared) => Source::Other(shared.clone()),
        None => Source::Other(Arc::new(resource.clone())),
    }
}
