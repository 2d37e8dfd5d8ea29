//! The ordering module under loom, which tries the interleavings of its threads. Needs no GPU.

#[allow(dead_code, unreachable_pub, unused_imports)]
#[path = "../../src/ordering/mod.rs"]
mod ordering;
mod raw;

mod sync {
    pub(crate) use loom::sync::atomic::AtomicU64;
    pub(crate) use loom::sync::{Mutex, MutexGuard};

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

mod process {
    pub(crate) fn check() -> crate::Result<()> {
        Ok(())
    }
}

use std::sync::Arc;

use cuda_sys::{Error, ErrorKind, Result};
use ordering::Access::{self, Read, Write};
use ordering::{Pending, Timeline, Tracker};
use raw::{Clock, RawStream, SEEN};
use sync::{Mutex, lock};

struct Memory {
    tracker: Tracker,
    /// Each use so far: its stream, its place in that stream, and its kind.
    history: Mutex<Vec<(usize, u32, Access)>>,
}

impl Memory {
    fn assert_ordered(&self, clock: Clock, access: Access) {
        for &(stream, place, earlier) in lock(&self.history).iter() {
            let conflicts = access == Write || earlier == Write;
            assert!(!conflicts || clock[stream] >= place, "a race with stream {stream}");
        }
    }
}

/// Three streams, of which the last is foreign, and two allocations.
struct World {
    streams: [Arc<Timeline>; 3],
    memory: [Memory; 2],
}

impl World {
    /// Queues work as `Stream::submit` does.
    fn submit(&self, stream: usize, uses: &[(usize, Access)]) -> Result<()> {
        let tracked = uses.iter().map(|&(at, access)| (&self.memory[at].tracker, access));
        let turn = self.streams[stream].turn_for(tracked)?;
        self.queue(stream, uses);
        turn.finish(false)
    }

    fn queue(&self, stream: usize, uses: &[(usize, Access)]) {
        let raw = &self.streams[stream].stream;
        let mut clock = lock(&raw.clock);
        clock[raw.index] += 1;
        for &(at, access) in uses {
            self.memory[at].assert_ordered(*clock, access);
            lock(&self.memory[at].history).push((stream, clock[stream], access));
        }
    }
}

/// Runs `first`, and then `threads` together, in every order with up to three preemptions.
fn explore(first: fn(&World) -> Result<()>, threads: &'static [fn(&World) -> Result<()>]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let stream = |index| RawStream { index, is_foreign: index == 2, clock: Mutex::default() };
        let memory =
            |()| Memory { tracker: Tracker::new(Pending::default()), history: Mutex::default() };
        let streams = [0, 1, 2].map(|index| Timeline::new(stream(index)));
        let world = Arc::new(World { streams, memory: [(); 2].map(memory) });
        first(&world).unwrap();
        let spawn = |&thread: &fn(&World) -> Result<()>| {
            let world = world.clone();
            loom::thread::spawn(move || thread(&world).unwrap())
        };
        Vec::from_iter(threads.iter().map(spawn)).into_iter().for_each(|t| t.join().unwrap());

        // A free is ordered after every user.
        let mut world = Arc::into_inner(world).unwrap();
        for memory in &mut world.memory {
            let earlier = memory.tracker.take_pending();
            memory.tracker = Tracker::new(earlier);
        }
        world.submit(0, &[(0, Write), (1, Write)]).unwrap();
    });
}

#[test]
fn a_writer_meets_a_stream_on_its_fast_path() {
    explore(
        |w| w.submit(0, &[(0, Write)]),
        &[|w| (0..2).try_for_each(|_| w.submit(0, &[(0, Write)])), |w| w.submit(1, &[(0, Write)])],
    );
}

#[test]
fn streams_that_each_want_the_others_memory_do_not_deadlock() {
    explore(
        |w| w.submit(0, &[(0, Write)]).and(w.submit(1, &[(1, Write)])),
        &[|w| w.submit(0, &[(0, Write), (1, Write)]), |w| w.submit(1, &[(1, Write), (0, Write)])],
    );
}

#[test]
fn a_writer_meets_two_readers_of_which_one_is_foreign() {
    explore(
        |w| w.submit(1, &[(0, Read)]),
        &[
            |w| w.submit(1, &[(0, Read)]).and(w.submit(2, &[(0, Read)])),
            |w| w.submit(0, &[(0, Write)]),
        ],
    );
}

#[test]
fn two_threads_share_a_stream() {
    explore(
        |w| w.submit(1, &[(0, Write), (1, Read)]),
        &[|w| w.submit(0, &[(0, Read)]), |w| w.submit(0, &[(1, Write), (0, Read)])],
    );
}

#[test]
fn the_host_sees_all_work_before_its_guard_and_none_gets_in_after() {
    explore(
        |w| w.submit(0, &[(0, Write)]),
        &[
            |w| match w.submit(0, &[(0, Write)]) {
                Err(error) if error.kind() == ErrorKind::HeldByHost => Ok(()),
                other => other,
            },
            |w| {
                w.memory[0].tracker.hold_for_host(Read)?;
                w.memory[0].assert_ordered(SEEN.with(|seen| *seen.borrow()), Read);
                w.memory[0].tracker.release_host();
                Ok(())
            },
        ],
    );
}

#[test]
#[should_panic(expected = "a race with stream 0")]
fn the_model_notices_work_that_skips_the_ordering() {
    explore(
        |w| {
            w.submit(0, &[(0, Write)])?;
            w.queue(1, &[(0, Read)]);
            Ok(())
        },
        &[],
    );
}
