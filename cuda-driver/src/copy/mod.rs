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
pub use linear::check_copy;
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
fn peers<'a>(stream: &Stream, from: Use<'a>, to: Use<'a>) -> Option<[&'a Device; 2]> {
    let ends = [from.memory.home()?, to.memory.home()?];
    (ends != [stream.device(); 2]).then_some(ends)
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
