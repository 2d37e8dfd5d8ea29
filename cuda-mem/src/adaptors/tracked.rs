//! Finding leaks.

use std::alloc::Layout;
use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use cuda_driver::{Result, Stream};
use cuda_sys::ext::{Mutex, rank};

use super::{Shared, share};
use crate::resource::forward_questions;
use crate::resource::{Block, MemoryResource};

/// Lists the blocks that have not come back, which is how to find a leak.
#[derive(Clone)]
#[doc(alias = "leak")]
pub struct Tracked(Arc<Shared<Ledger>>);

struct Ledger {
    has_backtraces: bool,
    /// By address. Blocks of no bytes have none of their own, and are left out.
    live: Mutex<BTreeMap<u64, LiveBlock>, { rank::ADAPTOR }>,
}

/// A block that a [`Tracked`] has handed out. It prints with its backtrace, if it has one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveBlock {
    /// Its first byte.
    pub address: u64,
    /// The bytes that were asked for.
    pub size: usize,
    /// Where it was allocated.
    pub backtrace: Option<Arc<Backtrace>>,
}

impl Tracked {
    /// Keeps the address and size of each block.
    pub fn new(upstream: impl MemoryResource) -> Self {
        Self(share(upstream, Ledger { has_backtraces: false, live: Mutex::default() }))
    }

    /// Also keeps where each was allocated, whatever `RUST_BACKTRACE` says. That takes
    /// microseconds.
    pub fn with_backtraces(upstream: impl MemoryResource) -> Self {
        Self(share(upstream, Ledger { has_backtraces: true, live: Mutex::default() }))
    }

    /// The blocks that are live, by address.
    pub fn live_blocks(&self) -> Vec<LiveBlock> {
        self.0.state.live.lock().values().cloned().collect()
    }
}

// SAFETY: blocks pass through unchanged.
unsafe impl MemoryResource for Tracked {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let (Ledger { has_backtraces, live }, size) = (&self.0.state, layout.size());
        let block @ Block { address, .. } = self.0.upstream.allocate(stream, layout)?;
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
        // SAFETY: the block came from the upstream.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_questions!(this => this.0.upstream);
}

debug_by_name!(Tracked);

impl fmt::Display for LiveBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.size, self.address)?;
        self.backtrace.iter().try_for_each(|backtrace| write!(f, ", allocated at\n{backtrace}"))
    }
}
