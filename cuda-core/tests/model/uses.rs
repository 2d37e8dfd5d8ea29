//! Uses of tracked memory.

use crate::ordering::Access::{self, Read, Write};
use crate::ordering::Tracker;
use crate::raw::{RawStream, SEEN};
use crate::world::{self, History};
use crate::{ErrorKind, Pending, Result, Stream};

struct Memory {
    tracker: Tracker,
    history: History,
}

/// Three streams, of which the last is foreign, and two allocations.
struct World {
    streams: [Stream; 3],
    memory: [Memory; 2],
}

impl World {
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
        let world = World { streams: [0, 1, 2].map(stream), memory: [(); 2].map(memory) };
        first(&world).map(|()| world)
    };
    // A free is ordered after every user.
    world::explore(make, threads, |world| {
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
                w.memory[0].history.assert_ordered(SEEN.with(|seen| *seen.borrow()), Read);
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
            w.streams[1].queue([(&w.memory[0].history, Read)]);
            Ok(())
        },
        &[],
    );
}
