//! The mode in which each launch waits for its kernel, so that a fault names the kernel and the
//! line that launched it. `CUDA_LAUNCH_BLOCKING=1` turns it on.
//!
//! A step runs only after all of its launches have been captured, so nothing can wait between them.
//! Instead, each of its kernels is captured between two fills of the *marker*, which is a word of
//! pinned memory. The first writes the number of the launch, and the second writes 0. After a fault,
//! the marker tells which kernel was running.

use std::fmt::Display;
use std::panic::Location;
use std::ptr;
use std::sync::OnceLock;

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use crate::base::process;
use crate::memory::{PinnedBuffer, SharedSlice};
use crate::stream::Stream;

static MARKER: OnceLock<SharedSlice<u32>> = OnceLock::new();

/// The description of each distinct launch that a step has made. A launch's number is one more than
/// its index.
static LAUNCHES: Mutex<Vec<String>, { rank::MARKED_LAUNCHES }> = Mutex::new(Vec::new());

/// Calls `queue`, which queues a kernel or a graph on `stream`. If launches block, also waits for
/// that work, and reports a fault as that of `work`, which was launched at `caller`.
///
/// # Errors
///
/// The error of `queue`, and [`ErrorKind::ContextDead`] for a fault.
#[inline]
pub fn block_if_asked<R>(
    stream: &Stream,
    work: &dyn Display,
    caller: &Location,
    queue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if !process::do_launches_block() {
        return queue();
    }
    let launch = format!("{work}, launched at {caller}");
    let Some(recorder) = stream.recorder() else { return queue_and_wait(stream, &launch, queue) };
    // The user can see and change the nodes of any other capture, so it gets no extra ones.
    if recorder.is_step(stream)? { capture_marked(stream, launch, queue) } else { queue() }
}

#[cold]
fn queue_and_wait<R>(
    stream: &Stream,
    launch: &str,
    queue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let wait = || stream.timeline().wait_for(&stream.record_fence("a blocking launch")?);
    wait().map_err(|error| {
        explain_fault(error, || format!("earlier work faulted before {launch}"))
    })?;
    // The driver blocks in this mode too, so `queue` itself may report the fault.
    let outcome = queue().and_then(|value| wait().map(|()| value));
    outcome.map_err(|error| {
        explain_fault(error, || match marked_launch() {
            Some(kernel) => format!("fault in {kernel}, which is part of {launch}"),
            None => format!("fault in {launch}"),
        })
    })
}

/// Adds `explanation` to `error` if that reports a fault.
fn explain_fault(error: Error, explanation: impl FnOnce() -> String) -> Error {
    if error.kind() == ErrorKind::ContextDead { error.context(explanation()) } else { error }
}

/// Calls `queue` between the two fills of the marker. Those conflict with all other fills of it, so
/// the step's kernels run one at a time, even on forked streams.
#[cold]
fn capture_marked<R>(
    stream: &Stream,
    launch: String,
    queue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let marker = match MARKER.get() {
        Some(marker) => marker,
        None => {
            let new = PinnedBuffer::zeros(stream.device(), 1)?.into_shared();
            MARKER.get_or_init(|| new.clone())
        }
    };
    marker.writable().fill(stream, number_of(launch))?;
    let outcome = queue();
    marker.writable().fill(stream, 0).and(outcome)
}

fn number_of(launch: String) -> u32 {
    let mut launches = LAUNCHES.lock();
    let index = launches.iter().position(|known| *known == launch).unwrap_or_else(|| {
        launches.push(launch);
        launches.len() - 1
    });
    index as u32 + 1
}

/// The launch whose kernel had begun and not ended when the device faulted, if it was a step's.
fn marked_launch() -> Option<String> {
    let marker = ptr::with_exposed_provenance::<u32>(MARKER.get()?.address() as usize);
    // SAFETY: the marker is initialised host memory that is never freed. A guard cannot be used,
    // because it would fail on a dead device.
    let number = unsafe { marker.read_volatile() };
    LAUNCHES.lock().get((number as usize).checked_sub(1)?).cloned()
}
