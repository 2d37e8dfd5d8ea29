//! A second chance for an allocation.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::{Error, ErrorKind, Result, Stream};

use super::{Shared, share};
use crate::nesting::unless_nested;
use crate::resource::forward_questions;
use crate::resource::{Block, MemoryResource};

type Callback = Box<dyn Fn(usize, &Error) -> bool + Send + Sync>;

/// Calls back when its upstream is out of memory, so that the program can free some.
///
/// It belongs above a [`Pool`](crate::Pool), and not under one. There it would run while the pool
/// can neither grow nor shrink, and what it dropped would stay in the pool. A pool has
/// [`on_pressure`](crate::PoolBuilder::on_pressure) for that.
#[derive(Clone)]
pub struct OnFailure(Arc<Shared<Callback>>);

impl OnFailure {
    /// Calls `callback` with the bytes asked for and the error, and tries again for as long as it
    /// returns true.
    ///
    /// It runs on the allocating thread, with no lock of this adaptor's held, so it can drop or
    /// spill buffers. If it allocates through the adaptor and that fails, it is not called for
    /// that.
    pub fn new(
        upstream: impl MemoryResource,
        callback: impl Fn(usize, &Error) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(share(upstream, Box::new(callback)))
    }
}

// SAFETY: blocks pass through unchanged.
unsafe impl MemoryResource for OnFailure {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let should_retry = |error: &Error| {
            error.kind() == ErrorKind::OutOfMemory
                && unless_nested(&*self.0, || (self.0.state)(layout.size(), error)) == Some(true)
        };
        loop {
            match self.0.upstream.allocate(stream, layout) {
                Err(error) if should_retry(&error) => {}
                outcome => return outcome,
            }
        }
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: the block came from the upstream.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_questions!(this => this.0.upstream);
}

debug_by_name!(OnFailure);
