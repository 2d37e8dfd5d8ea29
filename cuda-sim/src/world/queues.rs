//! Streams, and the queues of work behind them.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use cuda_sys::driver::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};

use super::clock::{Operation, Track};
use super::{Action, Captured, Clock, Handle, Stamp, World};
use crate::ptx::Grid;
use crate::report::Status;
use crate::{Report, ReportKind, process};

/// A point in a queue, which is set when the queue gets there.
pub(crate) type Marker = Arc<OnceLock<Reached>>;

#[derive(Default)]
pub(crate) struct Reached {
    pub(super) clock: Clock,
    pub(crate) time: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Created,
    Legacy,
    PerThread,
}

pub(crate) struct Stream {
    pub(crate) context: Handle,
    pub(crate) role: Role,
    /// Whether it takes turns with the legacy stream.
    pub(crate) is_blocking: bool,
    pub(crate) priority: i32,
    /// The SMs that its kernels run on, unless that is all.
    pub(crate) partition: Option<Arc<[u32]>>,
    pub(crate) queue: u64,
    pub(crate) capture: Option<Captured>,
}

pub(super) struct Queue {
    pub(super) context: Handle,
    pub(super) track: Arc<Track>,
    pub(super) work: VecDeque<Work>,
    queued: u64,
    /// Of the work that runs, or that ran last.
    pub(super) clock: Clock,
    /// The first of its work does nothing before this time.
    pub(super) wake: u64,
    /// No stream leads to it, so it goes when it is empty.
    pub(super) is_closed: bool,
}

pub(super) struct Work {
    pub(super) action: Action,
    pub(super) stamp: Stamp,
    pub(super) serial: u64,
    /// Once a kernel has started.
    pub(super) grid: Option<Box<Grid>>,
}

impl World {
    pub(super) fn add_queue(&mut self, context: Handle, name: String) -> u64 {
        let (id, track, clock) = (self.next_serial(), Track::new(name), Clock::default());
        let queue =
            Queue { context, track, work: [].into(), queued: 0, clock, wake: 0, is_closed: false };
        self.queues.insert(id, queue);
        id
    }

    pub(super) fn queue(&mut self, id: u64) -> &mut Queue {
        self.queues.get_mut(&id).expect("a queue lives as long as its stream and its work")
    }

    pub(super) fn close_queue(&mut self, id: u64) {
        self.queue(id).is_closed = true;
        if self.queue(id).work.is_empty() {
            self.queues.remove(&id);
        }
    }

    pub(crate) fn add_stream(
        &mut self,
        context: Handle,
        role: Role,
        is_blocking: bool,
        priority: i32,
    ) -> Handle {
        let handle = self.streams.add(Stream {
            context,
            role,
            is_blocking,
            priority,
            partition: None,
            queue: 0,
            capture: None,
        });
        let name = match role {
            Role::Created => format!("stream {handle:#x}"),
            Role::Legacy => "the legacy default stream".into(),
            Role::PerThread => "a thread's default stream".into(),
        };
        self.streams[handle].queue = self.add_queue(context, name);
        handle
    }

    pub(crate) fn remove_stream(&mut self, stream: Handle) -> Status {
        let queue = self.streams.remove(stream)?.queue;
        self.close_queue(queue);
        for id in
            Vec::from_iter(self.captures.iter().filter(|c| c.1.origin == stream).map(|c| *c.0))
        {
            let graph = self.close_capture(id).graph;
            self.remove_graph(graph)?;
        }
        Ok(())
    }

    /// The stream that `handle` means, whose context must be usable.
    pub(crate) fn stream(&mut self, handle: Handle) -> Status<Handle> {
        let (role, key) = match handle {
            _ if handle == 0 || handle == CU_STREAM_LEGACY.addr() => (Role::Legacy, 0),
            _ if handle == CU_STREAM_PER_THREAD.addr() => (Role::PerThread, self.thread().number),
            _ => {
                let context = self.streams.get(handle)?.context;
                // That is no fault of the program's, which can try again, so it gets no report.
                if self.is_strict && self.thread().contexts.last().is_none() {
                    return Err(cuda_sys::driver::CUresult::CUDA_ERROR_INVALID_CONTEXT.into());
                }
                return self.usable(context).map(|_| handle);
            }
        };
        let context = self.current()?;
        if let Some(&stream) = self.contexts[context].default_streams.get(&key) {
            return Ok(stream);
        }
        let stream = self.add_stream(context, role, true, 0);
        self.contexts[context].default_streams.insert(key, stream);
        Ok(stream)
    }

    /// Queues work on `stream`, or captures it.
    pub(crate) fn submit(
        &mut self,
        stream: Handle,
        what: impl Into<Arc<str>>,
        action: Action,
    ) -> Status {
        if self.streams[stream].capture.is_some() {
            let job = self.job(what.into(), action);
            return self.capture(stream, job, false);
        }
        let queue = self.ordered_queue(stream)?;
        self.enqueue(queue, what.into(), action);
        Ok(())
    }

    /// The streams that work on `stream` waits for without being told to.
    pub(super) fn implicit_partners(&self, stream: Handle) -> Vec<Handle> {
        let own = &self.streams[stream];
        let is_legacy = |stream: &Stream| stream.role == Role::Legacy;
        match own.is_blocking {
            true => self.streams.handles(|s| {
                s.context == own.context && s.is_blocking && is_legacy(s) != is_legacy(own)
            }),
            false => Vec::new(),
        }
    }

    /// The queue of a stream that is not captured, made to wait for its implicit partners.
    pub(crate) fn ordered_queue(&mut self, stream: Handle) -> Status<u64> {
        let queue = self.streams[stream].queue;
        for partner in self.implicit_partners(stream) {
            self.refuse_implicit(partner)?;
            let marker = self.mark(self.streams[partner].queue);
            self.await_marker(queue, marker);
        }
        Ok(queue)
    }

    pub(crate) fn enqueue(&mut self, queue: u64, what: Arc<str>, action: Action) -> Stamp {
        if matches!(action, Action::Host(_)) {
            self.host_functions += 1;
            process::summon_tender();
        }
        self.has_changed = true;
        let (serial, thread) = (self.backdated.unwrap_or(self.serial), self.thread().name.clone());
        let queue = self.queue(queue);
        queue.queued += 1;
        let stamp =
            Arc::new(Operation { track: queue.track.clone(), number: queue.queued, what, thread });
        queue.work.push_back(Work { action, stamp: stamp.clone(), serial, grid: None });
        stamp
    }

    /// A marker after the queue's work so far.
    pub(crate) fn mark(&mut self, queue: u64) -> Marker {
        let marker = Marker::default();
        self.enqueue(queue, "a record".into(), Action::Record(marker.clone()));
        marker
    }

    pub(crate) fn await_marker(&mut self, queue: u64, marker: Marker) {
        self.enqueue(queue, "a wait".into(), Action::Wait(marker));
    }

    /// Markers after all of the context's work so far.
    pub(crate) fn mark_context(&mut self, context: Handle) -> Vec<Marker> {
        let queues = self.queues.iter().filter(|(_, queue)| queue.context == context);
        Vec::from_iter(queues.map(|(&id, _)| id)).into_iter().map(|id| self.mark(id)).collect()
    }

    /// Whether the queue has no work, in which case the host now knows that.
    pub(crate) fn is_seen_idle(&mut self, queue: u64) -> bool {
        let queue = self.queue(queue);
        let clock = queue.work.is_empty().then(|| queue.clock.clone());
        clock.inspect(|clock| self.show_host(clock)).is_some()
    }

    /// Whether the marker has been reached, in which case the host now knows that.
    pub(crate) fn is_seen_reached(&mut self, marker: &Marker) -> bool {
        marker.get().inspect(|reached| self.show_host(&reached.clock)).is_some()
    }

    pub(super) fn show_host(&mut self, clock: &Clock) {
        let horizon = self.horizon();
        clock.show_host(self.next_serial(), horizon);
    }

    /// No work that is still queued was queued before this.
    pub(super) fn horizon(&self) -> u64 {
        let firsts = self.queues.values().filter_map(|queue| queue.work.front());
        firsts.map(|work| work.serial).min().unwrap_or(self.serial)
    }

    pub(crate) fn hold(&mut self, stream: Handle) -> Status<Marker> {
        // This is the test's call and not the driver's, so it needs no context on a strict one.
        let stream =
            if self.streams.find(stream).is_some() { stream } else { self.stream(stream)? };
        let marker = Marker::default();
        let queue = self.streams[stream].queue;
        self.await_marker(queue, marker.clone());
        let name = self.queue(queue).track.name.clone();
        self.holds.push((marker.clone(), name));
        Ok(marker)
    }

    pub(crate) fn release(&mut self, hold: &Marker) {
        hold.get_or_init(Reached::default);
        self.holds.retain(|(marker, _)| marker.get().is_none());
        self.has_changed = true;
    }

    /// So that a test which waits for a stream that it holds fails, and does not hang.
    pub(crate) fn break_holds(&mut self) {
        for (marker, name) in self.holds.clone() {
            let message = format!("the host waits, and nothing can run while {name} is held");
            self.report(Report::new(ReportKind::Deadlock, message));
            self.release(&marker);
        }
    }
}
