//! What ties a buffer's memory to its resource.

use std::alloc::Layout;
use std::any::Any;
use std::sync::Arc;

use cuda_driver::{Device, OwnedSlice, Pod};

use crate::default::BuiltIn;
use crate::{Block, MemoryKind, MemoryResource, Pending, Result, Stream, ext};

/// A block, less its pending work, and where it goes back to. One of no bytes was never asked for.
struct Loan<R> {
    resource: R,
    address: u64,
    layout: Layout,
    token: u64,
}

/// Where a buffer came from. An `Option` of it asks an owner for that.
pub(crate) enum Lender {
    BuiltIn(BuiltIn),
    Arena,
    Other(Arc<dyn MemoryResource>),
}

impl<R: MemoryResource + Clone> ext::Owner for Loan<R> {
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

    fn answer(&self, question: &mut dyn Any) {
        let Some(lender) = question.downcast_mut::<Option<Lender>>() else { return };
        let resource = &self.resource as &dyn Any;
        // A buffer that keeps growing must not wrap its resource again each time.
        let shared = || resource.downcast_ref::<Arc<dyn MemoryResource>>().cloned();
        *lender = Some(match resource.downcast_ref() {
            Some(&built_in) => Lender::BuiltIn(built_in),
            None => Lender::Other(shared().unwrap_or_else(|| Arc::new(self.resource.clone()))),
        });
    }
}

/// Takes `len` elements from `resource`, until the result and all that refers to it are gone.
#[inline]
pub(crate) fn borrow<T: Pod>(
    stream: &Stream,
    len: usize,
    resource: impl MemoryResource + Clone,
) -> Result<OwnedSlice<T>> {
    ext::check()?;
    let layout = ext::array_layout::<T>(len)?;
    let Block { address, layout, token, pending } = if layout.size() == 0 {
        Block::new(0, layout)
    } else {
        resource.allocate(stream, layout)?
    };
    let loan = Loan { resource, address, layout, token };
    // SAFETY: a block fits its layout, is what its resource says, and is valid until given back.
    Ok(unsafe { ext::adopt(stream.device(), address, len, pending, loan) })
}

/// The source of a buffer's memory.
pub(crate) fn lender<T>(memory: &OwnedSlice<T>) -> Lender {
    let mut lender = None;
    ext::owner(memory).answer(&mut lender);
    lender.expect("it is a loan, a block of an arena, or a part of one")
}
