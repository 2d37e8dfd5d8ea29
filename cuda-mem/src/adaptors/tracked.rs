//! An adaptor that lists live blocks, for finding leaks.

use std::alloc::Layout;
use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use cuda_driver::{Result, Stream};
use cuda_sys::ext::{Mutex, rank};

use super::shared::{Shared, impl_debug};
use crate::resource::{Block, MemoryResource, forward_to_upstream};

/// Lists the blocks that have been allocated through it and not freed. Use it to find a leak.
#[derive(Clone)]
#[doc(alias = "leak")]
pub struct Tracked(Arc<Shared<State>>);

struct State {
    has_backtraces: bool,
    /// The live blocks by address. Empty blocks have no address of their own, and are left out.
    live: Mutex<BTreeMap<u64, LiveBlock>, { rank::ADAPTOR }>,
}

/// A live block of a [`Tracked`]. Its `Display` output includes the backtrace, if there is one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveBlock {
    /// The address of the first byte.
    pub address: u64,
    /// The number of bytes that were requested.
    pub size: usize,
    /// Where the block was allocated, if the adaptor [keeps backtraces](Tracked::with_backtraces).
    pub backtrace: Option<Arc<Backtrace>>,
}

impl Tracked {
    /// Wraps `upstream`, and keeps the address and size of each block.
    pub fn new(upstream: impl MemoryResource) -> Self {
        Self(Shared::new(upstream, State { has_backtraces: false, live: Mutex::default() }))
    }

    /// Like [`new`](Self::new), but also captures a backtrace for each block, whatever
    /// `RUST_BACKTRACE` says. That takes microseconds for each allocation.
    pub fn with_backtraces(upstream: impl MemoryResource) -> Self {
        Self(Shared::new(upstream, State { has_backtraces: true, live: Mutex::default() }))
    }

    /// Returns the live blocks in the order of their addresses.
    pub fn live_blocks(&self) -> Vec<LiveBlock> {
        self.0.state.live.lock().values().cloned().collect()
    }
}

// SAFETY: blocks pass to and from the upstream unchanged.
unsafe impl MemoryResource for Tracked {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let State { has_backtraces, live } = &self.0.state;
        let block = self.0.upstream.allocate(stream, layout)?;
        let address = block.address;
        let size = layout.size();
        if size > 0 {
            let backtrace = has_backtraces.then(|| Arc::new(Backtrace::force_capture()));
            live.lock().insert(address, LiveBlock { address, size, backtrace });
        }
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) {
        if block.layout.size() > 0 {
            self.0.state.live.lock().remove(&block.address);
        }
        // SAFETY: `allocate` took the block from the upstream, and did not change it.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_to_upstream!(this => this.0.upstream);
}

impl_debug!(Tracked);

impl fmt::Display for LiveBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.size, self.address)?;
        if let Some(backtrace) = &self.backtrace {
            write!(f, ", allocated at\n{backtrace}")?;
        }
        Ok(())
    }
}
