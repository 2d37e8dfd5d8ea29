//! Capturing streams. `docs/graphs.md` says what users see.
//!
//! A capture belongs to one thread, which keeps its [`Record`], so that noting work takes no lock.
//! Its streams are suspended meanwhile: real ordering changes only when a graph is replayed.

mod blocks;
mod calls;
mod forks;
mod hazards;
mod outputs;
mod outside;
mod record;
mod scopes;
mod uploads;
mod uses;
mod withheld;

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::Arc;

pub use blocks::{Birth, Placed, arena_of, follows, place, users_of};
pub(crate) use calls::{CallStart, begin_call, end_call};
use cuda_sys::driver as sys;
pub(crate) use forks::{mark, wait_for_mark};
pub(crate) use outputs::{Initial, Outcome, is_in, note_growth, note_replacement};
pub use outputs::{Outputs, note_made};
pub(crate) use outside::check_outside;
pub use outside::{Involvement, involvement};
use record::Record;
pub use record::{Captured, Note};
pub(crate) use uploads::upload;
pub(crate) use uses::IsModule;
pub use uses::{Leased, Uses};
pub use withheld::Withheld;
pub(crate) use withheld::launch;

use crate::memory::Use;
use crate::raw::{Handle, lacks_context};
use crate::{Device, DeviceSlice, Error, ErrorKind, Result, Stream, process, reclaim};

thread_local! {
    /// This thread's open captures. It has no destructor, so that it serves those of others.
    static OPEN: RefCell<ManuallyDrop<Vec<Record>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub(crate) fn refusal(message: &'static str) -> Error {
    Error::new(ErrorKind::Capture, message)
}

/// Calls `visit` with the capture of `stream`, and its number among the members. `visit` must not
/// drop the last handle to anything, since that can run a user's code.
#[inline]
fn with_record<R>(
    stream: &Stream,
    visit: impl FnOnce(&mut Record, usize) -> Result<R>,
) -> Result<R> {
    process::check()?;
    let Some(member) = stream.seat() else {
        return Err(refusal("this stream is not being captured"));
    };
    OPEN.with_borrow_mut(|open| {
        let record = open.iter_mut().rfind(|record| record.has(member, stream));
        let record = record.ok_or_else(|| refusal("another thread is capturing this stream"))?;
        record.check_is_current(member)?;
        visit(record, member)
    })
}

fn check_use(used: Use, is_in_body: bool) -> Result<()> {
    // The driver reaches it from the host, out of order, and it may be only borrowed.
    if used.is_pageable() {
        return Err(refusal("a graph cannot use pageable memory"));
    }
    if is_in_body && used.reaches_outside_its_graph() {
        return Err(refusal(
            "the body of a conditional can have no host callback, no event node, and no wait for \
             or write of a value",
        ));
    }
    Ok(())
}

/// Calls `queue`, which adds work on `uses` to the capture of `stream`, once the stream is ordered
/// for them. `shape` tells it from work that would better have a graph of its own.
pub(crate) fn submit(
    stream: &Stream,
    uses: &[Use],
    shape: usize,
    note: Option<Note>,
    queue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    with_record(stream, |record, member| record.submit(member, uses, shape, note, queue))
}

/// The graph that work on `stream` goes into.
pub fn graph_of(stream: &Stream) -> Result<sys::CUgraph> {
    with_record(stream, |_, _| Ok(Frontier::of(stream)?.graph))
}

/// The node that the next work on `stream` follows, if there is just one.
pub fn last_node(stream: &Stream) -> Result<Option<Handle<sys::CUgraphNode>>> {
    with_record(stream, |_, _| Ok(Frontier::of(stream)?.only_node()))
}

/// Adds a node after the captured work of `stream`. `note` is given the parameters as the driver
/// left them, and what it returns is kept with the node.
///
/// # Safety
///
/// `params` must be as `cuGraphAddNode` requires, and `uses` keep alive all that they refer to.
pub unsafe fn add_node(
    stream: &Stream,
    uses: &Uses,
    params: &mut sys::CUgraphNodeParams,
    note: impl FnOnce(&sys::CUgraphNodeParams) -> Option<Note>,
) -> Result<()> {
    with_record(stream, |record, member| {
        if record.is_in_body() {
            uses.check_outputs_for_body()?;
        }
        record.notes_nodes = true;
        record.seen.early.include_graphs_of(uses);
        let (uses, shape) = (Vec::from_iter(uses.iter()), params.type_.0 as usize);
        // SAFETY: the frontier is fresh, and the caller vouches for the parameters.
        let add = || unsafe { Frontier::of(stream)?.add(stream, params) }.map(drop);
        record.submit(member, &uses, shape, None, add)?;
        record.annotate(note(params));
        Ok(())
    })
}

/// Calls `work` with a new stream that is captured into `body`. If it fails, so does the capture.
///
/// # Safety
///
/// `body` must be one of the conditional node that was last added on `stream`, with no work since.
pub unsafe fn capture_body(
    stream: &Stream,
    body: sys::CUgraph,
    is_loop: bool,
    work: impl FnOnce(&Stream) -> Result<()>,
) -> Result<()> {
    struct Open<'a>(&'a Stream);
    impl Drop for Open<'_> {
        fn drop(&mut self) {
            let _ = with_record(self.0, |record, _| record.close_body(false));
        }
    }

    let head = stream.device().new_stream()?;
    // SAFETY: the caller vouches for the body.
    with_record(stream, |record, member| unsafe {
        record.open_body(member, &head, body, is_loop)
    })?;
    let open = Open(&head);
    work(&head)?;
    with_record(&head, |record, _| record.check_none_escapes())?;
    mem::forget(open);
    with_record(&head, |record, _| record.close_body(true))
}

/// Makes the capture of `stream` fail when it ends, since part of a conditional is missing.
pub fn abandon(stream: &Stream) {
    let _ = with_record(stream, |record, _| {
        record.abandon();
        Ok(())
    });
}

/// The nodes that a captured stream's next work comes after. They are the driver's, until the next
/// call with the stream.
struct Frontier {
    graph: sys::CUgraph,
    nodes: *const sys::CUgraphNode,
    edges: *const sys::CUgraphEdgeData,
    count: usize,
}

impl Frontier {
    #[inline]
    fn of(stream: &Stream) -> Result<Self> {
        let (mut status, mut graph) = (sys::CUstreamCaptureStatus(0), ptr::null_mut());
        let (mut nodes, mut edges, mut count, id) = (ptr::null(), ptr::null(), 0, ptr::null_mut());
        // SAFETY: the stream is live, and the pointers are null or valid for writes.
        let mut ask = || unsafe {
            sys::cuStreamGetCaptureInfo_v3(
                stream.as_raw(),
                &mut status,
                id,
                &mut graph,
                &mut nodes,
                &mut edges,
                &mut count,
            )
        };
        // Only a default stream's meaning depends on the context.
        let answer = (!stream.timeline().stream.is_foreign).then(&mut ask);
        match answer {
            Some(answer) if !answer.as_ref().is_err_and(lacks_context) => answer?,
            _ => stream.device().enter(ask)?,
        }
        if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
            return Err(refusal("a call that the driver refused has spoiled the capture"));
        }
        Ok(Self { graph, nodes, edges, count })
    }

    /// Adds a node after it, which the stream's next work follows.
    ///
    /// # Safety
    ///
    /// It must be the latest of `stream`, and `params` be as `cuGraphAddNode` requires.
    unsafe fn add(
        self,
        stream: &Stream,
        params: &mut sys::CUgraphNodeParams,
    ) -> Result<Handle<sys::CUgraphNode>> {
        let (Self { graph, nodes, edges, count }, mut node) = (self, ptr::null_mut());
        let set =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
        // SAFETY: as the caller promises.
        stream.device().enter(|| unsafe {
            sys::cuGraphAddNode_v2(&mut node, graph, nodes, edges, count, params)?;
            sys::cuStreamUpdateCaptureDependencies_v2(
                stream.as_raw(),
                &mut node,
                ptr::null(),
                1,
                set,
            )
        })?;
        Ok(Handle::new(node))
    }

    /// # Safety
    ///
    /// It must be the latest of `stream`.
    unsafe fn add_empty(self, stream: &Stream) -> Result<Handle<sys::CUgraphNode>> {
        let type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
        // SAFETY: as the caller promises, and an empty node's parameters are all zeros.
        unsafe { self.add(stream, &mut sys::CUgraphNodeParams { type_, ..mem::zeroed() }) }
    }

    fn only_node(&self) -> Option<Handle<sys::CUgraphNode>> {
        // SAFETY: the array has `count` nodes.
        (self.count == 1).then(|| Handle::new(unsafe { *self.nodes }))
    }
}

/// A graph of the driver's, which is destroyed when this is dropped.
pub struct RawGraph(Device, Handle<sys::CUgraph>);

impl RawGraph {
    /// # Safety
    ///
    /// `raw` must be a graph that nobody else destroys.
    pub unsafe fn new(device: &Device, raw: sys::CUgraph) -> Self {
        Self(device.clone(), Handle::new(raw))
    }

    /// The handle.
    pub fn get(&self) -> sys::CUgraph {
        self.1.get()
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        let (device, graph) = (self.0.clone(), self.1);
        // SAFETY: the graph is ours, and no executable one depends on it.
        reclaim::clean_up(move || device.free(|| unsafe { sys::cuGraphDestroy(graph.get()) }));
    }
}

/// What a capture's graph is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To be kept, so the result says [which node is which](Captured::operations).
    Editing,
    /// To run once.
    Running,
    /// The same, and launches may be [withheld](Captured::take_withheld) from it.
    Patching,
}

/// An open capture. Dropping it ends the capture and discards the graph.
pub struct Capture {
    id: u64,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Capture {
    /// Starts to capture `stream`, for this thread. `memory` is that of `arena`, if it has any yet.
    pub fn begin(
        stream: &Stream,
        arena: Arc<dyn Any + Send + Sync>,
        memory: Option<&DeviceSlice<u8>>,
        purpose: Purpose,
    ) -> Result<Self> {
        process::check()?;
        // Counted outside the turn, since this waits for any `Device::synchronize` to return.
        stream.device().count_captures(1);
        let record = Record::begin(stream, arena, memory, purpose);
        let record = record.inspect_err(|_| stream.device().count_captures(-1))?;
        let id = record.id;
        OPEN.with_borrow_mut(|open| {
            open.push(record);
            process::set_open_captures(open.len());
        });
        Ok(Self { id, stays_on_its_thread: PhantomData })
    }

    /// Joins its streams, and ends the capture.
    pub fn end(self) -> Result<(RawGraph, Captured)> {
        ManuallyDrop::new(self).stop()
    }

    fn stop(&self) -> Result<(RawGraph, Captured)> {
        process::check()?;
        let record = OPEN.with_borrow_mut(|open| {
            let at = open.iter().position(|record| record.id == self.id).expect("it is open");
            let record = open.remove(at);
            open.shrink_to_fit();
            process::set_open_captures(open.len());
            record
        });
        let device = record.device().clone();
        let ended = record.end();
        device.count_captures(-1);
        ended
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
