//! What a stream notes while it is captured, and how a replay stands in for that work.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::thread::{self, ThreadId};

use cuda_sys::driver as sys;

use crate::ext::RawGraph;
use crate::memory::{Allocation, Use};
use crate::ordering::Access;
use crate::raw::Handle;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result, Stream, process};

pub(crate) struct Record {
    thread: ThreadId,
    /// The strongest access to each allocation, by its identity.
    uses: HashMap<usize, (Allocation, Access)>,
}

impl Record {
    /// Keeps `uses` for the graph. The caller has the turn of `stream`, which is suspended.
    #[cold]
    pub(crate) fn note(stream: &Stream, uses: &[Use]) -> Result<()> {
        let mut record = lock(stream.capture());
        let Some(record) = record.as_mut().filter(|r| r.thread == thread::current().id()) else {
            return Err(Error::new(ErrorKind::Capture, "another thread is capturing this stream"));
        };
        // The driver reaches it from the host, out of order, and it may be only borrowed.
        if uses.iter().copied().any(Use::is_pageable) {
            return Err(Error::new(ErrorKind::Capture, "a graph cannot use pageable memory"));
        }
        for used in uses {
            let entry = record.uses.entry(used.memory.identity());
            let (_, access) = entry.or_insert_with(|| (used.memory.retain(), used.access));
            *access = used.access.max(*access);
        }
        Ok(())
    }
}

/// Every allocation and module that a capture saw, kept alive.
pub struct Uses(Vec<(Allocation, Access)>);

/// An open capture. Dropping it ends the capture and discards the graph.
pub struct Capture<'a> {
    stream: &'a Stream,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl<'a> Capture<'a> {
    /// Starts to capture `stream`, for this thread.
    pub fn begin(stream: &'a Stream) -> Result<Self> {
        process::check()?;
        // Counted outside the turn, since this waits for any `Device::synchronize` to return.
        stream.device().count_captures(1);
        Self::start(stream).inspect_err(|_| stream.device().count_captures(-1))?;
        Ok(Self { stream, stays_on_its_thread: PhantomData })
    }

    fn start(stream: &Stream) -> Result<()> {
        let mut turn = stream.eager_turn("starting a capture")?;
        turn.hand_off()?;
        // In the other modes, what any thread does with other streams can spoil the capture.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live.
        stream.device().enter(|| unsafe { sys::cuStreamBeginCapture_v2(stream.as_raw(), mode) })?;
        turn.set_suspended(true);
        *lock(stream.capture()) = Some(Record { thread: thread::current().id(), uses: [].into() });
        Ok(())
    }

    /// Ends the capture.
    pub fn end(self) -> Result<(RawGraph, Uses)> {
        process::check()?;
        stop(ManuallyDrop::new(self).stream)
    }
}

fn stop(stream: &Stream) -> Result<(RawGraph, Uses)> {
    let (device, mut turn, mut graph) =
        (stream.device(), stream.timeline().turn(), ptr::null_mut());
    // SAFETY: the stream is live, and the pointer is valid for a write.
    let mut end =
        || device.enter(|| unsafe { sys::cuStreamEndCapture(stream.as_raw(), &mut graph) });
    let ended = end();
    // A capture that was spoiled is over. After any other error it may still be open.
    if ended.as_ref().is_err_and(|error| error.kind() != ErrorKind::Capture) && end().is_ok() {
        // SAFETY: the graph is ours alone.
        device.free(|| unsafe { sys::cuGraphDestroy(graph) });
    }
    let record = lock(stream.capture()).take();
    turn.set_suspended(false);
    drop(turn);
    device.count_captures(-1);
    let uses = record.into_iter().flat_map(|record| record.uses.into_values());
    ended.map(|()| (Handle::new(graph), Uses(uses.collect())))
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        if let Ok((graph, _)) = process::check().and_then(|()| stop(self.stream)) {
            // SAFETY: the graph is ours alone.
            self.stream.device().free(|| unsafe { sys::cuGraphDestroy(graph.get()) });
        }
    }
}

/// Calls `launch`, which queues a graph on `stream`, as a use of all that the graph uses.
pub fn replay(stream: &Stream, uses: &Uses, launch: impl FnOnce() -> Result<()>) -> Result<()> {
    let uses =
        uses.0.iter().map(|(memory, access)| Use { memory: memory.borrow(), access: *access });
    let turn = stream.eager_turn_for(uses.clone(), "replaying a graph")?;
    let queued = stream.device().enter(launch);
    queued.and(turn.finish(uses.clone().any(Use::is_of_host_memory)))
}
