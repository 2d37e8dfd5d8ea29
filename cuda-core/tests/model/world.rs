//! Streams, and memory that checks the order of its uses.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::Result;
use crate::ordering::Access::{self, Write};
use crate::ordering::{Timeline, Tracker};
use crate::raw::{Clock, RawStream};
use crate::sync::Mutex;

pub(crate) struct Stream {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) slot: usize,
}

/// Each use of some memory so far: its stream, its place in that stream, and its kind.
#[derive(Default)]
pub(crate) struct History(Mutex<Vec<(Arc<Timeline>, u32, Access)>>);

impl History {
    pub(crate) fn assert_ordered(&self, clock: Clock, access: Access) {
        for (timeline, place, earlier) in self.0.lock().iter() {
            let RawStream { index, seen_done, .. } = &timeline.stream;
            let conflicts = access == Write || access != *earlier;
            let is_after = clock[*index].max(seen_done.load(Relaxed)) >= *place;
            assert!(!conflicts || is_after, "a race with stream {index}");
        }
    }
}

impl Stream {
    pub(crate) fn new(raw: RawStream, slot: usize) -> Self {
        Self { timeline: Timeline::new(raw), slot }
    }

    /// Queues work as the product's `Stream::enqueue` does.
    pub(crate) fn submit(&self, uses: &[(&Tracker, &History, Access)]) -> Result<()> {
        let stream_lock = self
            .timeline
            .lock()
            .order_for(uses.iter().map(|&(tracker, _, access)| (tracker, access)))?;
        self.queue(uses.iter().map(|&(_, history, access)| (history, access)));
        stream_lock.finish(false)
    }

    /// Queues work as a raw call does.
    pub(crate) fn queue<'a>(&self, uses: impl IntoIterator<Item = (&'a History, Access)>) {
        let raw = &self.timeline.stream;
        let mut clock = raw.clock.lock();
        clock[raw.index] += 1;
        for (history, access) in uses {
            history.assert_ordered(*clock, access);
            history.0.lock().push((self.timeline.clone(), clock[raw.index], access));
        }
    }
}

/// Makes a world, runs `threads` on it together, and gives it to `last`: in every order with up to
/// three preemptions.
pub(crate) fn explore<W: Send + Sync + 'static>(
    make: impl Fn() -> Result<W> + Copy + Send + Sync + 'static,
    threads: &'static [fn(&W) -> Result<()>],
    last: fn(&mut W) -> Result<()>,
) {
    fn spawn(work: impl FnOnce() -> Result<()> + Send + 'static) -> loom::thread::JoinHandle<()> {
        loom::thread::Builder::new().stack_size(1 << 16).spawn(|| work().unwrap()).unwrap()
    }

    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(3), 10_000);
    model.check(move || {
        let all = spawn(move || {
            // After a panic, loom cannot run its destructor.
            let world = Arc::new(ManuallyDrop::new(make()?));
            let start = |&thread: &fn(&W) -> Result<()>| {
                let world = world.clone();
                spawn(move || thread(&world))
            };
            Vec::from_iter(threads.iter().map(start)).into_iter().for_each(|t| t.join().unwrap());
            let mut world = Arc::into_inner(world).unwrap();
            last(&mut world).map(|()| drop(ManuallyDrop::into_inner(world)))
        });
        all.join().unwrap();
    });
}
