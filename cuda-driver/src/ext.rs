//! What `cuda-mem`, `cuda-graph` and `cuda-core` need from this crate.
//!
//! They pin its exact version. **Nothing here is covered by its compatibility promise.**

use cuda_sys::driver as sys;

pub use crate::callback::host_node;
pub use crate::capture::{
    Birth, Capture, Captured, Involvement, Leased, Note, Outputs, Placed, Purpose, RawGraph, Uses,
    Withheld, abandon, add_node, arena_of, capture_body, follows, graph_of, involvement, last_node,
    note_made, place, users_of,
};
pub use crate::copy::{check_copy, describe_copy};
pub use crate::device::MOST_CONTEXTS;
pub use crate::error::{ensure, invalid};
pub use crate::event::event_node;
pub use crate::foreign::{Export, Shared};
pub use crate::launch::{Calls, LaunchOptions, parameter_sizes};
pub use crate::memory::{
    Anonymous, Growable, Owner, PageLocked, Pages, Validity, adopt, allocate_aligned,
    allocate_device, allocate_managed, array_layout, free_device, full_access, handle_type,
    mark_exported, nearest_node, owner, prefetch, raw_location, repeating_word, retain,
    work_of_sole_handle,
};
pub use crate::ordering::{Clock, has_finished, latest_stream, probe};
pub use crate::peers::{reaches, require_path};
pub use crate::process::{check, is_allowed};
use crate::raw::RawStream;
pub use crate::raw::{Handle, insist};
pub use crate::reclaim::{
    FreedBytes, before_allocating, bytes_to_reclaim, clean_up, drop_after, reclaim_all,
    run_deferred, trim_in_each_pass, wait_and_free,
};
pub use crate::sync::{lock, try_lock};
use crate::{Device, Pending, Result, Stream};

/// Runs `call` with the device's context current.
pub fn enter<R>(device: &Device, call: impl FnOnce() -> Result<R>) -> Result<R> {
    device.enter(call)
}

/// A number below [`MOST_CONTEXTS`] that no other device or borrowed context has.
#[inline]
pub fn device_index(device: &Device) -> usize {
    device.index()
}

/// What the device answers for `attribute`. None if the driver is too old to know it.
pub fn attribute(device: &Device, attribute: sys::CUdevice_attribute) -> Result<Option<i32>> {
    device.attribute(attribute)
}

/// Calls `queue` with a stream that is ordered after `pending`, and its context current. That is
/// the one stream that has all of the work if it can be, and otherwise `spare`.
pub fn queue_after(
    pending: &Pending,
    spare: &Stream,
    queue: impl Fn(sys::CUstream) -> Result<()>,
) -> Result<()> {
    check()?;
    let on = |stream: &RawStream| stream.device.enter(|| queue(stream.handle.get()));
    pending
        .follow(on)
        .unwrap_or_else(|| spare.wait_for(pending).and_then(|()| on(&spare.timeline().stream)))
}

/// Calls `queue`, which queues work on `stream` that cannot be captured, and adds that work to
/// `pending`. During a capture it does neither, and returns None.
pub fn queue_eagerly<R>(
    stream: &Stream,
    pending: &mut Pending,
    queue: impl FnOnce() -> Result<R>,
) -> Result<Option<R>> {
    check()?;
    stream.timeline().queue_for(pending, queue)
}

/// A number that no other stream has had or will have, and never 0.
#[inline]
pub fn stream_id(stream: &Stream) -> u64 {
    stream.timeline().id
}

/// A small number that no other live stream has, for indexing tables. It is reused.
#[inline]
pub fn stream_slot(stream: &Stream) -> usize {
    stream.slot()
}

/// The clock of `stream`.
pub fn clock(stream: &Stream) -> Clock {
    Clock::new(stream.timeline())
}

/// Runs `free`, which destroys something, with the device's context current. If it fails twice,
/// that leaks.
pub fn free(device: &Device, free: impl Fn() -> Result<()>) {
    device.free(free);
}
