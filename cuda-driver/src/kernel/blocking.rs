//! The mode in which each launch waits for its kernel, so that a fault names the kernel and the
//! line that launched it. `CUDA_LAUNCH_BLOCKING=1` turns it on.
//!
//! A step runs only after all of its launches have been captured, so nothing can wait between them.
//! Instead, each of its kernels is captured between two fills of a *marker*, which is a word of
//! pinned memory. The first writes 1, and the second writes 0. After a fault, the markers tell
//! which kernels were running.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::panic::Location;
use std::ptr;

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use crate::base::process;
use crate::memory::{PinnedBuffer, SharedSlice};
use crate::stream::Stream;

/// A launch's description, and its stream's index in the capture. The index keeps one fork from
/// clearing the marker of the same launch on another.
type MarkedLaunch = (String, Option<usize>);

/// The marker of each distinct launch that a step has made.
static MARKERS: Mutex<BTreeMap<MarkedLaunch, SharedSlice<u32>>, { rank::MARKED_LAUNCHES }> =
    Mutex::new(BTreeMap::new());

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
        explain_fault(error, || match &running_launches()[..] {
            [] => format!("fault in {launch}"),
            kernels => format!("fault in {}, which is part of {launch}", kernels.join(", or ")),
        })
    })
}

/// Adds `explanation` to `error` if that reports a fault.
fn explain_fault(error: Error, explanation: impl FnOnce() -> String) -> Error {
    if error.kind() == ErrorKind::ContextDead { error.context(explanation()) } else { error }
}

/// Calls `queue` between the two fills of the launch's marker.
#[cold]
fn capture_marked<R>(
    stream: &Stream,
    launch: String,
    queue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let key = (launch, stream.capture_index());
    let known = MARKERS.lock().get(&key).cloned();
    let mut marker = match known {
        Some(marker) => marker,
        None => {
            let new = PinnedBuffer::zeros(stream.device(), 1)?.into_shared();
            // SAFETY: a race between two fills can only make a report name fewer kernels.
            let new = unsafe { new.assume_disjoint() };
            MARKERS.lock().entry(key).or_insert_with(|| new.clone()).clone()
        }
    };
    marker.fill(stream, 1)?;
    let outcome = queue();
    marker.fill(stream, 0).and(outcome)
}

/// The launches of steps whose kernels had begun and not ended when the device faulted.
fn running_launches() -> Vec<String> {
    let is_set = |marker: &SharedSlice<u32>| {
        let marker = ptr::with_exposed_provenance::<u32>(marker.address() as usize);
        // SAFETY: a marker is initialised host memory that is never freed. A guard cannot be used,
        // because it would fail on a dead device.
        unsafe { marker.read_volatile() != 0 }
    };
    let markers = MARKERS.lock();
    markers.iter().filter(|(_, marker)| is_set(marker)).map(|(key, _)| key.0.clone()).collect()
}
