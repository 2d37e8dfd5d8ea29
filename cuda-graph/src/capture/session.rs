//! A capture from its beginning to its end.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use cuda_driver::{Stream, ext};
use cuda_mem::Arena;
use cuda_mem::ext::ArenaCapture;
use cuda_sys::{Error, Result};

use super::open::{add_record, remove_record};
use super::record::{Purpose, Record};
use super::recorder::GraphRecorder;
use super::result::Captured;
use crate::raw::RawGraph;

/// Captures what `work` queues on `stream`, with the buffers that it allocates in `arena`.
///
/// The arena stays reserved. Call [`ArenaCapture::keep_growth`] once the captured work has been
/// queued or has become a graph.
///
/// Fails with the error of `work`, if the arena belongs to another device, if the arena or the
/// stream is part of another capture, and if this capture is left incomplete.
pub(crate) fn run<R, E: From<Error>>(
    stream: &Stream,
    arena: &Arena,
    purpose: Purpose,
    work: impl FnOnce(&Stream) -> Result<R, E>,
) -> Result<(ArenaCapture, RawGraph, Captured, R), E> {
    ext::base::check()?;
    ext::stream::set_recorder(&GraphRecorder);
    let arena = ArenaCapture::begin(arena, stream, purpose == Purpose::Graph)?;
    let capture = OpenCapture::begin(stream, &arena, purpose)?;
    let value = work(stream)?;
    let (graph, captured) = capture.end()?;
    arena.add_graph(captured.outputs().map(|outputs| &outputs.overwrites));
    Ok((arena, graph, captured, value))
}

/// A capture that has begun. Dropping it ends the capture and discards the graph.
struct OpenCapture {
    id: u64,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl OpenCapture {
    fn begin(stream: &Stream, arena: &ArenaCapture, purpose: Purpose) -> Result<Self> {
        let mut record = Record::new(arena, purpose);
        ext::device::count_captures(stream.device(), 1);
        record
            .open_graph(stream)
            .inspect_err(|_| ext::device::count_captures(stream.device(), -1))?;
        let id = record.id;
        add_record(record);
        Ok(Self { id, stays_on_its_thread: PhantomData })
    }

    /// Joins the capture's streams, and ends it.
    fn end(self) -> Result<(RawGraph, Captured)> {
        ManuallyDrop::new(self).stop()
    }

    /// Ends the capture. This must be called only once, by `end` or by `drop`.
    fn stop(&self) -> Result<(RawGraph, Captured)> {
        ext::base::check()?;
        let mut record = remove_record(self.id);
        let device = record.device().clone();
        let ended = record.close_graph().map(|graph| (graph, record.into_captured()));
        ext::device::count_captures(&device, -1);
        ended
    }
}

impl Drop for OpenCapture {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
