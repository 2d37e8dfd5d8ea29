//! Copies. `docs/copies.md` says what users see.

mod batch;
mod lanes;
mod linear;
mod memcpy;
mod outbox;
mod region;
mod slices;
mod staged;
mod transfer;

use std::thread;

pub use batch::Batch;
use cuda_sys::driver as sys;
pub(crate) use lanes::shed as shed_lanes;
pub use linear::{check_copy, describe_copy};
pub(crate) use linear::{queue_bytes, run};
pub(crate) use outbox::Outbox;
pub use region::Region;
pub(crate) use region::{Side, Storage, copy_box};
pub(crate) use slices::with_room_for;
pub use transfer::Transfer;

use crate::error::invalid;
use crate::memory::Use;
use crate::{Device, Error, ErrorKind, Result, Stream, process};

/// Calls `queue`, which queues copies among `uses`, once the stream is ordered for them.
fn submit(stream: &Stream, uses: &[Use], queue: impl FnOnce() -> Result<()>) -> Result<()> {
    prepare_pageable(stream, uses)?;
    stream.submit(uses, || stream.device().enter(queue))
}

/// If a copy has a pageable end, the driver may block, and may touch host memory from the calling
/// thread and out of stream order. So the host waits for what conflicts with that.
fn prepare_pageable(stream: &Stream, uses: &[Use]) -> Result<()> {
    process::check()?;
    if !uses.iter().copied().any(Use::is_pageable) {
        return Ok(());
    }
    stream.hand_off()?;
    let mut on_host = uses.iter().filter(|used| used.is_of_host_memory());
    on_host.try_for_each(|used| used.conflicts().wait())
}

/// The devices of a copy's two ends, if the driver has to be told them. It cannot tell by itself
/// for mapped memory that the stream's device does not reach.
///
/// The calls that take those devices cannot be captured, so a capture makes a plain copy.
fn peers<'a>(stream: &Stream, from: Use<'a>, to: Use<'a>) -> Option<[&'a Device; 2]> {
    let ends = [from.memory.home()?, to.memory.home()?];
    (ends != [stream.device(); 2] && !stream.is_captured()).then_some(ends)
}

/// Fails unless a graph of `device` can copy between the two. Unlike a stream, a graph cannot send
/// a copy between two devices through the host.
pub(crate) fn check_path_for_graph(device: &Device, from: Use, to: Use) -> Result<()> {
    let (Some(source), Some(target)) = (from.memory.home(), to.memory.home()) else {
        return Ok(());
    };
    let reaches = |device: &Device, end: Use| {
        let is_same_gpu = end.memory.home().is_some_and(|home| home.ordinal() == device.ordinal());
        is_same_gpu || end.memory.is_reachable_from(device)
    };
    if [source, target, device].into_iter().any(|by| reaches(by, from) && reaches(by, to)) {
        return Ok(());
    }
    let message = format!(
        "a graph cannot copy from {source:?} to {target:?}, since neither reaches the other's \
         memory; call `enable_peer_access`, or copy outside the graph"
    );
    Err(Error::new(ErrorKind::Capture, message))
}

/// As [`check_path_for_graph`], if `stream` is being captured.
fn check_path(stream: &Stream, [from, to]: [Use; 2]) -> Result<()> {
    if stream.is_captured() { check_path_for_graph(stream.device(), from, to) } else { Ok(()) }
}

pub(crate) fn check_lengths<T>(from: usize, to: usize) -> Result<()> {
    if from == to {
        return Ok(());
    }
    let [from, to] =
        [from, to].map(|len| format!("{len} elements ({} bytes)", len * size_of::<T>()));
    Err(invalid(format!("cannot copy {from} into {to}")))
}

/// Waits for copies that use borrowed memory, which no host callback can have lent. If it returns,
/// with an error or not, they have ended.
pub(crate) fn wait_or_abort(wait: impl Fn() -> Result<()>) -> Result<()> {
    let has_stopped = |error: &Error| match error.kind() {
        // No copy touches a child's memory.
        ErrorKind::Forbidden if process::is_forked() => true,
        // Another thread is ending the process, and its exit status should stand.
        ErrorKind::Forbidden => loop {
            thread::park();
        },
        ErrorKind::ContextDead => true,
        _ => error.code() == Some(sys::CUresult::CUDA_ERROR_DEINITIALIZED.0),
    };
    wait().inspect_err(|error| {
        if !has_stopped(error) && wait().is_err_and(|error| !has_stopped(&error)) {
            eprintln!(
                "a copy may still be using borrowed memory, so the process must end: {error}"
            );
            std::process::abort();
        }
    })
}
