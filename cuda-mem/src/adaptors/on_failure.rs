//! An adaptor that lets the program free memory and retry a failed allocation.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::{Error, ErrorKind, Result, Stream};

use super::shared::{Shared, impl_debug};
use crate::nesting::unless_nested;
use crate::resource::{Block, MemoryResource, forward_to_upstream};

type Callback = Box<dyn Fn(usize, &Error) -> bool + Send + Sync>;

/// Calls a callback when its upstream is out of memory, so that the program can free some.
///
/// It does more good around a [`Pool`](crate::Pool) than as a pool's upstream, where the buffers
/// that its callback dropped would stay in the pool. A pool has
/// [its own callback](crate::PoolBuilder::on_pressure), and so has
/// [each device](crate::MemoryBudget::on_pressure).
#[derive(Clone)]
pub struct OnFailure(Arc<Shared<Callback>>);

impl OnFailure {
    /// Wraps `upstream`. When that is out of memory, the adaptor calls `callback` with the number
    /// of bytes requested and the error, and tries again for as long as the callback returns true.
    ///
    /// The callback runs on the allocating thread with no lock of this adaptor held, so it can drop
    /// or spill buffers. If the callback itself allocates through this adaptor and runs out, it is
    /// not called again for that.
    pub fn new(
        upstream: impl MemoryResource,
        callback: impl Fn(usize, &Error) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(Shared::new(upstream, Box::new(callback)))
    }

    /// Calls `take`, which takes `bytes` from the upstream, for as long as the callback says to.
    fn retrying<R>(&self, bytes: usize, take: impl Fn() -> Result<R>) -> Result<R> {
        let callback = &self.0.state;
        let should_retry = |error: &Error| {
            error.kind() == ErrorKind::OutOfMemory
                && unless_nested(&*self.0, || callback(bytes, error)) == Some(true)
        };
        loop {
            match take() {
                Err(error) if should_retry(&error) => {}
                outcome => return outcome,
            }
        }
    }
}

// SAFETY: blocks pass to and from the upstream unchanged.
unsafe impl MemoryResource for OnFailure {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        self.retrying(layout.size(), || self.0.upstream.allocate(stream, layout))
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: `allocate` took the block from the upstream, and did not change it.
        unsafe { self.0.upstream.deallocate(block) };
    }

    fn charge(&self, bytes: usize) -> Result<()> {
        self.retrying(bytes, || self.0.upstream.charge(bytes))
    }

    fn refund(&self, bytes: usize) {
        self.0.upstream.refund(bytes);
    }

    forward_to_upstream!(this => this.0.upstream, except charges);
}

impl_debug!(OnFailure);
