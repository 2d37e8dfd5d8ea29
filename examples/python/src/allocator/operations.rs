//! What other libraries ask of their allocator.
//!
//! One lock guards all of the state. It is never held while a resource allocates or frees, or while
//! the host waits for a device, because those calls can drop an imported tensor and so come back
//! here. It is held while a free notes the work of its streams, so that no announced capture can
//! begin on one of them in the middle of that.

use std::alloc::Layout;
use std::mem;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cuda_core::{Device, Error, ErrorKind, MemoryBudget, Pending, PointerInfo, Result, Stream};
use rustc_hash::FxHashMap;

use super::deferred::{Deferred, OwnedBlock, layout_for};
use super::devices::{self, Served};
use super::graph_pool::Part;
use super::graphs::{Graphs, Moment, PoolId, PoolKey};
use super::streams::{self, Handle, Promise, StreamId, Streams, capture_of};

#[derive(Default)]
struct State {
    /// By address.
    live: FxHashMap<u64, Allocation>,
    streams: Streams,
    graphs: Graphs,
    deferred: Deferred,
}

struct Allocation {
    source: Source,
    device: &'static Device,
    /// The stream that it was allocated on.
    handle: Handle,
    /// The other streams that use it.
    users: Vec<Handle>,
}

enum Source {
    Resource { block: OwnedBlock, home: Home, allocated: Moment },
    Graph { pool: PoolKey, part: Part },
}

/// What a free can do about the stream that the block was allocated on.
enum Home {
    /// The stream is live, so its work can be noted.
    Live(Stream),
    /// The stream may have been destroyed.
    Unknown(StreamId),
}

/// Fails in a forked child and while the process exits. This comes before any lock is taken, since
/// in a child the thread that holds the lock may not exist.
fn check_process() -> Result<()> {
    // With no work to wait for, only the library's own check is left.
    Pending::default().wait()
}

fn lock() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks the state, and brings it up to date.
fn state() -> MutexGuard<'static, State> {
    let mut state = lock();
    state.graphs.end_failed_captures();
    state
}

fn serve(ordinal: usize) -> Result<&'static Served> {
    Served::get(ordinal, |device| MemoryBudget::of(device).on_pressure(|_| free_deferred()))
}

/// Allocates `size` bytes that are ready for use on a stream, and returns their address. That is 0
/// if `size` is.
///
/// # Safety
///
/// `handle` must be a live stream, and `promise` must hold for it.
pub(crate) unsafe fn allocate(
    ordinal: usize,
    handle: Handle,
    promise: Promise,
    size: usize,
) -> Result<u64> {
    check_process()?;
    if size == 0 {
        return Ok(0);
    }
    let layout = layout_for(size)?;
    let served = serve(ordinal)?;
    let device = &served.device;
    let (address, source) = match capture_of(device, handle)? {
        None => allocate_on_stream(device, handle, promise, layout)?,
        Some(capture) => allocate_in_capture(served, handle, capture, layout.pad_to_align())?,
    };
    state().live.insert(address, Allocation { source, device, handle, users: Vec::new() });
    Ok(address)
}

fn allocate_on_stream(
    device: &Device,
    handle: Handle,
    promise: Promise,
    layout: Layout,
) -> Result<(u64, Source)> {
    let mut state = state();
    let allocated = state.graphs.now();
    let (stream, id) = if promise == Promise::Kept {
        (state.streams.kept(device, handle)?, None)
    } else {
        let id = StreamId::of(device, handle)?;
        (state.streams.borrowed(device, handle, id)?, Some(id))
    };
    let mut completed = Vec::new();
    for mut block in id.map(|id| state.deferred.take_for(id)).unwrap_or_default() {
        match stream.add_work_to(&mut block.block.pending) {
            Ok(()) => completed.push(block),
            Err(_) => state.deferred.push(block, None),
        }
    }
    drop(state);
    for block in completed {
        // SAFETY: the block lacked only the work of this stream, which has been added.
        unsafe { block.free() };
    }

    let block = allocate_ready(&stream, layout, |pending| stream.wait_for(pending))?;
    let home = match id {
        Some(id) if promise == Promise::Nothing => Home::Unknown(id),
        _ => Home::Live(stream),
    };
    Ok((block.block.address, Source::Resource { block, home, allocated }))
}

fn allocate_in_capture(
    served: &Served,
    handle: Handle,
    capture: u64,
    layout: Layout,
) -> Result<(u64, Source)> {
    let (pool, reused) = {
        let graphs = &mut state().graphs;
        let pool = graphs.pool_for(&served.device, capture)?;
        (pool, graphs.pool(pool).reuse(handle, layout.size() as u64))
    };
    let part = match reused {
        Some(part) => part,
        None => {
            // The graph may be replayed on any stream, so the host waits for the previous owner.
            let block = allocate_ready(served.own_stream()?, layout, Pending::wait)?;
            let address = block.block.address;
            let info = PointerInfo::of(address).ok().flatten();
            let is_first = info.is_none_or(|info| info.range().start == address);
            state().graphs.pool(pool).grow(handle, block, is_first)
        }
    };
    Ok((part.range.start, Source::Graph { pool, part }))
}

/// Allocates a block, and passes the work of its previous owner to `wait`.
fn allocate_ready(
    stream: &Stream,
    layout: Layout,
    wait: impl FnOnce(&Pending) -> Result<()>,
) -> Result<OwnedBlock> {
    let block = OwnedBlock::allocate(stream, layout)?;
    if let Err(error) = wait(&block.block.pending) {
        // SAFETY: we have queued no work on the block.
        unsafe { block.free() };
        return Err(error);
    }
    Ok(block)
}

/// Notes that another stream uses the allocation at `address`. Any other address is ignored.
///
/// # Safety
///
/// `handle` must stay a live stream until the allocation has been freed.
pub(crate) unsafe fn record_stream(address: u64, handle: Handle) {
    if check_process().is_ok()
        && let Some(allocation) = state().live.get_mut(&address)
        // The same default handle can mean the stream of another device.
        && (handle != allocation.handle || streams::is_default(handle))
        && !allocation.users.contains(&handle)
    {
        allocation.users.push(handle);
    }
}

/// Frees the allocation at `address` after the work that its streams have now. Does not wait for
/// that work. Any other address is ignored.
///
/// # Safety
///
/// All other work on the allocation must be ordered before that work, except for the replays of
/// graphs whose pools have not been released.
pub(crate) unsafe fn free(address: u64) {
    // SAFETY: the caller's promise is the same.
    unsafe { free_after(address, None) }
}

/// As [`free`], with `handle` in place of the stream that the memory was allocated on.
///
/// # Safety
///
/// That of [`free`], and `handle` must be a live stream.
pub(crate) unsafe fn free_on(address: u64, handle: Handle) {
    // SAFETY: the caller's promise is the same.
    unsafe { free_after(address, Some(handle)) }
}

/// # Safety
///
/// That of [`free_on`] if there is a `last_stream`, and otherwise that of [`free`].
unsafe fn free_after(address: u64, last_stream: Option<Handle>) {
    if check_process().is_err() {
        return;
    }
    let mut state = state();
    let Some(Allocation { source, device, handle, mut users }) = state.live.remove(&address) else {
        return;
    };
    users.extend(last_stream);
    let (block, home, allocated) = match source {
        Source::Resource { block, home, allocated } => (block, home, allocated),
        Source::Graph { pool, part } => {
            let pool = state.graphs.pool(pool);
            if users.iter().all(|&user| user == handle) {
                pool.free(part);
            } else {
                pool.set_aside.push(part);
            }
            return;
        }
    };
    let Some(mut block) = state.graphs.keep_as_input(device, block, allocated) else { return };

    let pending = &mut block.block.pending;
    let streams = &mut state.streams;
    let noted = users.iter().try_for_each(|&user| add_work_of(streams, device, user, pending));
    let noted = noted.and_then(|()| match &home {
        _ if last_stream.is_some() => Ok(None),
        Home::Unknown(id) => Ok(Some(*id)),
        Home::Live(stream) => {
            check_not_captured(device, handle)?;
            stream.add_work_to(pending).map(|()| None)
        }
    });
    match noted {
        Ok(None) => {
            drop(state);
            // SAFETY: the work of each of the block's streams has been added.
            unsafe { block.free() }
        }
        Ok(Some(missing)) => state.deferred.push(block, Some(missing)),
        Err(_) => state.deferred.push(block, None),
    }
}

/// Adds the work of a stream to `pending`. The stream need not belong to `device`.
fn add_work_of(
    streams: &mut Streams,
    device: &Device,
    handle: Handle,
    pending: &mut Pending,
) -> Result<()> {
    check_not_captured(device, handle)?;
    // A default handle does not say which device it is meant for.
    let candidates = if streams::is_default(handle) {
        devices::all()
    } else {
        vec![serve(streams::ordinal_of(device, handle)?)?]
    };
    candidates.iter().try_for_each(|Served { device, .. }| {
        streams.borrowed(device, handle, StreamId::of(device, handle)?)?.add_work_to(pending)
    })
}

fn check_not_captured(device: &Device, handle: Handle) -> Result<()> {
    match capture_of(device, handle)? {
        None => Ok(()),
        Some(_) => Err(Error::new(ErrorKind::Capture, "the stream is being captured")),
    }
}

/// Prepares for a capture that this thread is about to begin, and counts its graph as a user of the
/// pool `id`. If the capture's first stream is given as `origin`, other threads can allocate in the
/// capture too.
///
/// # Safety
///
/// `origin` must stay a live stream until the capture has ended.
pub(crate) unsafe fn begin_capture(
    ordinal: usize,
    id: PoolId,
    origin: Option<Handle>,
) -> Result<()> {
    check_process()?;
    let device = &serve(ordinal)?.device;
    // PyTorch also calls this in the middle of a capture, for the body of a conditional node.
    let is_nested = origin.is_some_and(|origin| check_not_captured(device, origin).is_err());
    let pool = state().graphs.retain(ordinal, id);
    if !is_nested {
        reuse_set_aside(pool);
    }
    let announcement = device.announce_capture().inspect_err(|_| release_pool(ordinal, id))?;
    state().graphs.begin(device, pool, origin, announcement);
    Ok(())
}

/// Waits for the devices if `pool` has parts set aside, and makes those available.
fn reuse_set_aside(pool: PoolKey) {
    let parts = mem::take(&mut state().graphs.pool(pool).set_aside);
    let are_idle = !parts.is_empty() && devices::synchronize_all().is_ok();
    let mut state = state();
    let pool = state.graphs.pool(pool);
    if are_idle {
        parts.into_iter().for_each(|part| pool.free(part));
    } else {
        pool.set_aside.extend(parts);
    }
}

/// Notes that a capture into the pool `id` has ended.
pub(crate) fn end_capture(ordinal: usize, id: PoolId) {
    if check_process().is_ok() {
        // The stream is no longer captured, so `state` would take the capture for a failed one.
        lock().graphs.end(ordinal, id);
    }
}

/// Notes that one of the graphs of the pool `id` will not be launched again.
pub(crate) fn release_pool(ordinal: usize, id: PoolId) {
    if check_process().is_ok() {
        state().graphs.release(ordinal, id);
    }
}

/// Gives the driver the unused memory of one device, or of all that have been served. Blocks until
/// the work on that memory has finished.
pub(crate) fn trim(ordinal: Option<usize>) -> Result<()> {
    check_process()?;
    if let Some(ordinal) = ordinal {
        serve(ordinal)?;
    }
    free_deferred();
    for Served { device, .. } in devices::all() {
        if ordinal.is_none_or(|ordinal| ordinal == device.ordinal()) {
            MemoryBudget::of(device).trim();
        }
    }
    Ok(())
}

/// Waits for the devices if any blocks are deferred, and frees those. Returns whether it did.
fn free_deferred() -> bool {
    let ticket = {
        let State { graphs, deferred, .. } = &mut *state();
        graphs.drain_into(deferred);
        deferred.ticket()
    };
    // The blocks stay in the list meanwhile, so that another thread that runs out waits too.
    let Some(ticket) = ticket.filter(|_| devices::synchronize_all().is_ok()) else { return false };
    let blocks = state().deferred.take_up_to(ticket);
    for block in blocks {
        // SAFETY: the block was freed before the devices were synchronised.
        unsafe { block.free() };
    }
    true
}
