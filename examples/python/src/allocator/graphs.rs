//! The open captures of other libraries, and the pools of their graphs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use cuda_core::{AnnouncedCapture, Device, Error, ErrorKind, Result};

use super::deferred::{Deferred, OwnedBlock};
use super::graph_pool::{GraphPool, Part};
use super::streams::{Handle, capture_of};

thread_local! {
    /// Dropped when the thread ends, which its captures can then see.
    static THREAD_LIFE: Arc<()> = Arc::new(());
}

/// A library's name for a pool. It has the layout of PyTorch's `MempoolId_t`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PoolId(pub(crate) u64, pub(crate) u64);

/// Our name for a pool. Unlike a [`PoolId`], it is never used for a second one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PoolKey(u64);

/// A point in time, which tells what came before a capture.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

/// Memory that was freed during a capture, and that the capture's graph may read.
pub(super) enum Input {
    Block(OwnedBlock),
    /// A part of another pool, which counts it as live meanwhile.
    Part(PoolKey, Part),
}

struct Entry {
    pool: GraphPool,
    inputs: Vec<Arc<Input>>,
    /// The device's ordinal and the library's id, or `None` once the pool has begun to drain.
    name: Option<(usize, PoolId)>,
    /// How many graphs use the pool.
    graphs: usize,
}

struct Capture {
    device: Device,
    pool: PoolKey,
    /// The stream on which the capture begins, if that is known. It lives until the capture ends.
    origin: Option<Handle>,
    thread: ThreadId,
    thread_life: Weak<()>,
    began: Moment,
    _announcement: AnnouncedCapture,
}

#[derive(Default)]
pub(super) struct Graphs {
    pools: BTreeMap<PoolKey, Entry>,
    /// Oldest first.
    captures: Vec<Capture>,
    /// It advances whenever a pool or a capture is added.
    now: Moment,
}

impl Graphs {
    pub(super) fn now(&self) -> Moment {
        self.now
    }

    /// Returns a pool that has a graph or a live part.
    pub(super) fn pool(&mut self, key: PoolKey) -> &mut GraphPool {
        &mut self.entry(key).pool
    }

    /// Counts one more graph for the pool `id`, which is created if necessary.
    pub(super) fn retain(&mut self, ordinal: usize, id: PoolId) -> PoolKey {
        let key = self.find(ordinal, id).unwrap_or_else(|| {
            let key = PoolKey(self.advance().0);
            let entry = Entry {
                pool: GraphPool::default(),
                inputs: Vec::new(),
                name: Some((ordinal, id)),
                graphs: 0,
            };
            self.pools.insert(key, entry);
            key
        });
        self.entry(key).graphs += 1;
        key
    }

    /// Counts one graph fewer for the pool `id`.
    pub(super) fn release(&mut self, ordinal: usize, id: PoolId) {
        if let Some(key) = self.find(ordinal, id) {
            self.release_key(key);
        }
    }

    /// Notes that this thread is about to begin a capture into a pool that it has retained.
    pub(super) fn begin(
        &mut self,
        device: &Device,
        pool: PoolKey,
        origin: Option<Handle>,
        announcement: AnnouncedCapture,
    ) {
        let capture = Capture {
            device: device.clone(),
            pool,
            origin,
            thread: thread::current().id(),
            thread_life: THREAD_LIFE.with(Arc::downgrade),
            began: self.advance(),
            _announcement: announcement,
        };
        self.captures.push(capture);
    }

    /// Notes that a capture into the pool `id` has ended.
    pub(super) fn end(&mut self, ordinal: usize, id: PoolId) {
        let Some(key) = self.find(ordinal, id) else { return };
        let thread = thread::current().id();
        let candidates = self.captures.iter().enumerate().filter(|(_, each)| each.pool == key);
        match candidates.max_by_key(|(_, each)| each.thread == thread) {
            Some((index, _)) => drop(self.captures.remove(index)),
            // The capture was taken for a failed one, but its library will release the pool itself.
            None => self.entry(key).graphs += 1,
        }
    }

    /// Ends the failed captures of this thread and of threads that have ended. PyTorch neither
    /// reports the end of those nor releases their pools. For any other thread, they could not be
    /// told from captures that are about to begin.
    pub(super) fn end_failed_captures(&mut self) {
        if self.captures.is_empty() {
            return;
        }
        let thread = thread::current().id();
        let has_failed = |capture: &mut Capture| {
            let is_over = |origin| matches!(capture_of(&capture.device, origin), Ok(None));
            let can_tell = capture.thread == thread || capture.thread_life.strong_count() == 0;
            can_tell && capture.origin.is_some_and(is_over)
        };
        for capture in Vec::from_iter(self.captures.extract_if(.., has_failed)) {
            self.release_key(capture.pool);
        }
    }

    /// The pool for a stream of `device` that is part of the driver's capture `capture_id`.
    pub(super) fn pool_for(&self, device: &Device, capture_id: u64) -> Result<PoolKey> {
        let mut captures = self.captures.iter().rev().filter(|capture| capture.device == *device);
        let is_same = |origin| capture_of(device, origin).is_ok_and(|id| id == Some(capture_id));
        let by_origin = captures.clone().find(|capture| capture.origin.is_some_and(is_same));
        // The body of a conditional node is a capture of its own, on the same thread.
        let thread = thread::current().id();
        let capture = by_origin.or_else(|| captures.find(|capture| capture.thread == thread));
        capture.map(|capture| capture.pool).ok_or_else(|| {
            let message = "cannot allocate on a stream that is being captured, because nothing \
                           would keep the memory for the graph; put the capture inside \
                           `with rust_kernels.GraphMemory() as memory:`";
            Error::new(ErrorKind::Capture, message)
        })
    }

    /// The pools of the open captures that may have read an allocation. Those are the captures that
    /// began after it was made, and those that one of its live `streams` is part of.
    pub(super) fn readers(
        &self,
        device: &Device,
        allocated: Moment,
        streams: impl Iterator<Item = Handle>,
    ) -> Vec<PoolKey> {
        if self.captures.is_empty() {
            return Vec::new();
        }
        let is_later = |capture: &&Capture| capture.device == *device && capture.began > allocated;
        let later = self.captures.iter().filter(is_later).map(|capture| capture.pool);
        let capture_ids = streams.filter_map(|stream| capture_of(device, stream).ok().flatten());
        later.chain(capture_ids.filter_map(|id| self.pool_for(device, id).ok())).collect()
    }

    /// Keeps freed memory until the graphs of all of `pools` are gone. There must be at least one.
    pub(super) fn keep_as_input(&mut self, pools: &[PoolKey], input: Input) {
        let input = Arc::new(input);
        for &key in pools {
            self.entry(key).inputs.push(input.clone());
        }
    }

    /// Moves to `deferred` all the memory that no graph and no live allocation needs any more.
    pub(super) fn drain_into(&mut self, deferred: &mut Deferred) {
        let mut inputs = Vec::new();
        for (key, entry) in &mut self.pools {
            if entry.graphs == 0 && !self.captures.iter().any(|capture| capture.pool == *key) {
                entry.name = None;
                inputs.append(&mut entry.inputs);
            }
        }
        for input in inputs.into_iter().filter_map(Arc::into_inner) {
            match input {
                Input::Block(block) => deferred.push(block, None),
                Input::Part(pool, part) => self.pool(pool).set_aside.push(part),
            }
        }
        self.pools.retain(|_, entry| entry.name.is_some() || entry.pool.drain_into(deferred));
    }

    fn find(&self, ordinal: usize, id: PoolId) -> Option<PoolKey> {
        self.pools.iter().find(|(_, entry)| entry.name == Some((ordinal, id))).map(|(key, _)| *key)
    }

    fn entry(&mut self, key: PoolKey) -> &mut Entry {
        self.pools.get_mut(&key).expect("a pool stays while a graph, a capture or a part needs it")
    }

    fn release_key(&mut self, key: PoolKey) {
        let entry = self.entry(key);
        entry.graphs = entry.graphs.saturating_sub(1);
    }

    fn advance(&mut self) -> Moment {
        self.now.0 += 1;
        self.now
    }
}
