//! Uses of tracked memory.

use crate::ordering::Access::{self, DisjointWrite, Read, Write};
use crate::ordering::{CachedUse, HostGuard, Tracker};
use crate::raw::{RawStream, SEEN};
use crate::sync::Mutex;
use crate::world::{self, History};
use crate::{ErrorKind, Pending, Result, Stream};

struct Memory {
    tracker: Tracker,
    history: History,
}

impl Memory {
    /// Takes a guard, and checks that the host has seen all conflicting work finish.
    fn use_on_host(&self, access: Access) -> Result<()> {
        let guard = HostGuard { start: 0, end: 1, access };
        self.tracker.hold_for_host(guard)?.wait()?;
        self.history.assert_ordered(SEEN.with(|seen| *seen.borrow()), access);
        self.tracker.release_host(guard);
        Ok(())
    }
}

/// Three streams, of which the last is foreign, and two allocations.
struct World {
    streams: [Stream; 3],
    memory: [Memory; 2],
    /// Of two graphs, which both make `GRAPH_USES` uses.
    cached_uses: [Mutex<Option<CachedUse>>; 2],
}

const GRAPH_USES: [Access; 2] = [Write, Read];

impl World {
    fn replay(&self, graph: usize, stream: usize) -> Result<()> {
        let mut cached = self.cached_uses[graph].lock();
        let stream = &self.streams[stream];
        let cached = cached.get_or_insert_with(|| CachedUse::new(GRAPH_USES.len()));
        let stream_lock = cached
            .order(stream.timeline.lock(), |at| (&self.memory[at].tracker, GRAPH_USES[at]))?;
        stream.queue(self.memory.iter().map(|memory| &memory.history).zip(GRAPH_USES));
        stream_lock.finish(false)
    }

    fn submit(&self, stream: usize, uses: &[(usize, Access)]) -> Result<()> {
        let used = |&(at, access): &(usize, Access)| {
            (&self.memory[at].tracker, &self.memory[at].history, access)
        };
        self.streams[stream].submit(&Vec::from_iter(uses.iter().map(used)))
    }
}

/// Runs `first`, and then `threads` together.
fn explore(first: fn(&World) -> Result<()>, threads: &'static [fn(&World) -> Result<()>]) {
    let make = move || {
        let stream = |index| {
            Stream::new(RawStream { is_foreign: index == 2, ..RawStream::new(index) }, index)
        };
        let memory =
            |()| Memory { tracker: Tracker::new(Pending::default()), history: History::default() };
        let streams = [0, 1, 2].map(stream);
        let memory = [(); 2].map(memory);
        let world = World { streams, memory, cached_uses: Default::default() };
        first(&world).map(|()| world)
    };
    // A free is ordered after every user.
    world::explore(make, threads, |world| {
        for cached in world.cached_uses.iter().filter_map(|cached| cached.lock().take()) {
            cached.end(world.memory.iter().map(|memory| &memory.tracker));
        }
        for memory in &mut world.memory {
            memory.tracker = Tracker::new(memory.tracker.take_pending());
        }
        world.submit(0, &[(0, Write), (1, Write)])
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
fn disjoint_work_meets_a_reader_and_more_disjoint_work() {
    explore(
        |w| w.submit(0, &[(0, DisjointWrite)]),
        &[
            |w| w.submit(0, &[(0, DisjointWrite)]),
            |w| w.submit(1, &[(0, Read)]).and(w.submit(2, &[(0, DisjointWrite)])),
        ],
    );
}

#[test]
fn disjoint_work_meets_replays_that_read_its_memory() {
    explore(
        |w| w.replay(0, 0),
        &[|w| w.replay(0, 0), |w| (0..2).try_for_each(|_| w.submit(1, &[(1, DisjointWrite)]))],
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
            |w| w.memory[0].use_on_host(Read),
        ],
    );
}

#[test]
fn replays_meet_a_writer_of_what_they_read_and_a_reader_of_what_they_write() {
    explore(
        |w| w.replay(0, 0).and_then(|()| w.streams[0].timeline.lock().fence_earlier_uses()),
        &[|w| w.replay(0, 0), |w| w.submit(1, &[(0, Read), (1, Write)])],
    );
}

#[test]
fn a_replay_on_a_foreign_stream_meets_its_last_stream_on_the_fast_path() {
    explore(|w| w.replay(0, 0), &[|w| w.replay(0, 2), |w| w.submit(0, &[(0, Write)])]);
}

#[test]
fn two_graphs_that_last_ran_in_one_epoch_meet_on_two_streams() {
    explore(
        |w| {
            w.replay(0, 0)
                .and(w.replay(1, 0))
                .and(w.streams[0].timeline.lock().fence_earlier_uses())
        },
        &[|w| w.replay(0, 1), |w| w.replay(1, 0)],
    );
}

#[test]
fn no_replay_gets_in_after_a_guard() {
    explore(
        |w| w.submit(0, &[(1, Write)]),
        &[
            |w| {
                let error = (0..2).find_map(|_| w.replay(0, 0).err());
                error.filter(|error| error.kind() != ErrorKind::HeldByHost).map_or(Ok(()), Err)
            },
            |w| w.memory[1].use_on_host(Write),
        ],
    );
}

#[test]
#[should_panic(expected = "a race with stream 0")]
fn the_model_notices_work_that_skips_the_ordering() {
    explore(
        |w| {
            w.submit(0, &[(0, Write)])?;
            w.streams[1].queue([(&w.memory[0].history, Read)]);
            Ok(())
        },
        &[],
    );
}
