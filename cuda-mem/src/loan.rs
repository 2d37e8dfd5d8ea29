//! What ties a buffer's memory to its resource.

use std::alloc::Layout;
use std::any::Any;
use std::sync::Arc;

use cuda_driver::{Device, MemoryKind, OwnedSlice, Pending, Pod, Result, Stream, ext};

use crate::default::BuiltIn;
use crate::resource::{Block, MemoryResource};

/// A block, less its pending work, and where it goes back to. One of no bytes was never asked for.
struct Loan<R> {
    resource: R,
    address: u64,
    layout: Layout,
    token: u64,
}

/// Where a buffer came from.
pub(crate) enum Lender {
    BuiltIn(BuiltIn),
    Arena,
    Other(Arc<dyn MemoryResource>),
}

impl<R: MemoryResource + Clone> ext::memory::Owner for Loan<R> {
    #[inline]
    fn release(&mut self, pending: Pending) {
        let Self { address, layout, token, .. } = *self;
        if layout.size() > 0 {
            // SAFETY: this is the block as it came, and the tracker knows all work on it.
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

/// Takes `len` elements from `resource`, until the result and all that refers to it are gone.
#[inline]
pub(crate) fn borrow<T: Pod>(
    stream: &Stream,
    len: usize,
    resource: impl MemoryResource + Clone,
) -> Result<OwnedSlice<T>> {
    ext::base::check()?;
    let layout = ext::memory::array_layout::<T>(len)?;
    let Block { address, layout, token, pending } = if layout.size() == 0 {
        Block::new(0, layout)
    } else {
        resource.allocate(stream, layout)?
    };
    let loan = Loan { resource, address, layout, token };
    // SAFETY: a block fits its layout, is what its resource says, and is valid until given back.
    Ok(unsafe { ext::memory::adopt(stream.device(), address, len, pending, loan) })
}

/// Tells where a buffer came from, given the owner of its allocation. A buffer keeps the function for
/// its own type of owner, which costs less than keeping a second handle to its resource.
pub(crate) type LenderOf = fn(&dyn ext::memory::Owner) -> Lender;

/// The [`LenderOf`] for memory that was borrowed from a resource of type `R`.
pub(crate) fn lender_of<R: MemoryResource + Clone>(owner: &dyn ext::memory::Owner) -> Lender {
    let resource = &ext::memory::downcast_owner::<Loan<R>>(owner).resource;
    let any = resource as &dyn Any;
    if let Some(&built_in) = any.downcast_ref::<BuiltIn>() {
        return Lender::BuiltIn(built_in);
    }
    // A buffer that keeps growing must not wrap its resource in one more `Arc` each time.
    let shared = any.downcast_ref::<Arc<dyn MemoryResource>>().cloned();
    Lender::Other(shared.unwrap_or_else(|| Arc::new(resource.clone())))
}
