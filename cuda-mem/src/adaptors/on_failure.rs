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
/// Wrap this adaptor around a [`Pool`](crate::Pool), and do not make it a pool's upstream. As an
/// upstream, its callback would run while the pool can neither grow nor shrink, and the buffers
/// that it dropped would stay in the pool. A pool has its own callback,
/// [`on_pressure`](crate::PoolBuilder::on_pressure).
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
}

// SAFETY: blocks pass to and from the upstream unchanged.
unsafe impl MemoryResource for OnFailure {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let callback = &self.0.state;
        let should_retry = |error: &Error| {
            error.kind() == ErrorKind::OutOfMemory
                && unless_nested(&*self.0, || callback(layout.size(), error)) == Some(true)
        };
        loop {
            match self.0.upstream.allocate(stream, layout) {
                Err(error) if should_retry(&error) => {}
                outcome => return outcome,
            }
        }
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: `allocate` took the block from the upstream, and did not change it.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_to_upstream!(this => this.0.upstream);
}

impl_debug!(OnFailure);
