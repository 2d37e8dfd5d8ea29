//! The table of live allocations, and the lock around all that the allocator knows.
//!
//! One lock guards all of the state. It is never held while a resource allocates or frees, or while
//! the host waits for a device, because those calls can drop an imported tensor and so come back
//! here. It is held while a free notes the work of its streams, so that no announced capture can
//! begin on one of them in the middle of that.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cuda_core::{Device, Pending, Result, Stream};
use rustc_hash::FxHashMap;

use super::deferred::{Deferred, OwnedBlock};
use super::graph_pool::Part;
use super::graphs::{Graphs, Moment, PoolKey};
use super::streams::{Handle, StreamId, Streams};

#[derive(Default)]
pub(super) struct State {
    /// By address.
    pub(super) live: FxHashMap<u64, Allocation>,
    pub(super) streams: Streams,
    pub(super) graphs: Graphs,
    pub(super) deferred: Deferred,
}

pub(super) struct Allocation {
    pub(super) source: Source,
    pub(super) device: &'static Device,
    /// The stream that it was allocated on.
    pub(super) handle: Handle,
    /// The other streams that use it.
    pub(super) users: Vec<Handle>,
}

pub(super) enum Source {
    Resource { block: OwnedBlock, home: Home, allocated: Moment },
    Graph { pool: PoolKey, part: Part, allocated: Moment },
}

/// What a free can do about the stream that the block was allocated on.
pub(super) enum Home {
    /// The stream is live, so its work can be noted.
    Live(Stream),
    /// The stream may have been destroyed.
    Unknown(StreamId),
}

/// Fails in a forked child and while the process exits. This comes before any lock is taken, since
/// in a child the thread that holds the lock may not exist.
pub(super) fn check_process() -> Result<()> {
    // With no work to wait for, only the library's own check is left.
    Pending::default().wait()
}

pub(super) fn lock() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks the state, and brings it up to date.
pub(super) fn state() -> MutexGuard<'static, State> {
    let mut state = lock();
    state.graphs.end_failed_captures();
    state
}
