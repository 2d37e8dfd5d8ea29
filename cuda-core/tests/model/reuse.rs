//! A pool with room for one block, which goes from stream to stream.

use std::sync::atomic::Ordering::Relaxed;

use crate::ordering::Access::Write;
use crate::ordering::{Tracker, has_finished};
use crate::pool::ordering::{Books, Placed, Shards};
use crate::raw::RawStream;
use crate::world::{History, explore};
use crate::{Pending, Result, Stream};

const SIZE: u64 = 512;

/// Stream 2 has the slot of stream 0, so it is used only once that has been dropped.
struct World {
    streams: [Stream; 3],
    shards: Shards,
    history: History,
}

impl World {
    /// Stream 0 has used the block and freed it.
    fn new(is_quick: bool) -> Result<Self> {
        let stream =
            |index| Stream::new(RawStream { is_quick, ..RawStream::new(index) }, index % 2);
        let (streams, shards) = ([0, 1, 2].map(stream), Shards::new(SIZE));
        let mut books = Books::open(&shards);
        let to = books.enter(&streams[0])?;
        books.add_unit(&(0..SIZE), false);
        books.add_spare(to, 0..SIZE, Pending::default());
        drop(books);
        let world = Self { streams, shards, history: History::default() };
        assert!(world.write(0)?);
        Ok(world)
    }

    /// None if another thread has the block.
    fn allocate(&self, stream: &Stream) -> Result<Option<Placed>> {
        if let placed @ Some(_) = self.shards.allocate(stream, SIZE) {
            return Ok(placed);
        }
        let mut books = Books::open(&self.shards);
        let to = books.enter(stream)?;
        Ok(books.take_ready(to, SIZE)?.or_else(|| books.take_busy(to, SIZE)))
    }

    /// Allocates, writes and frees as a buffer does, and says whether it got the block.
    fn write(&self, stream: usize) -> Result<bool> {
        let Some(block) = self.allocate(&self.streams[stream])? else { return Ok(false) };
        let mut tracker = Tracker::new(block.pending);
        self.streams[stream].submit(&[(&tracker, &self.history, Write)])?;
        self.shards.free(block.place, tracker.take_pending());
        Ok(true)
    }

    /// As `write` on stream 0, with a raw call that is noted afterwards, if `is_noted`.
    fn write_raw(&self, is_noted: bool) -> Result<()> {
        let stream = &self.streams[0];
        // This opens the way that takes no lock.
        Pending::default().add(&stream.timeline)?;
        let Some(mut block) = self.allocate(stream)? else { return Ok(()) };
        if !has_finished(&block.pending, stream.timeline.id) {
            self.shards.free(block.place, block.pending);
            return Ok(());
        }
        stream.queue([(&self.history, Write)]);
        if is_noted {
            block.pending.add(&stream.timeline)?;
        }
        self.shards.free(block.place, block.pending);
        Ok(())
    }

    fn drop_first_stream(&self) -> Result<()> {
        let timeline = &self.streams[0].timeline;
        let mut turn = timeline.turn();
        turn.hand_off()?;
        turn.set_suspended(true);
        drop(turn);
        timeline.stream.is_destroyed.store(true, Relaxed);
        Ok(())
    }

    /// The block has not been lost, and its next owner is ordered after all the others.
    fn finish(&mut self) -> Result<()> {
        assert!(self.write(1)?);
        assert_eq!(Books::open(&self.shards).live(), 0);
        Ok(())
    }
}

fn on_slow_and_quick_devices(threads: &'static [fn(&World) -> Result<()>]) {
    for is_quick in [false, true] {
        explore(move || World::new(is_quick), threads, World::finish);
    }
}

#[test]
fn a_free_meets_a_fence() {
    on_slow_and_quick_devices(&[
        |w| w.write(0).map(drop),
        |w| w.streams[0].timeline.turn().hand_off(),
    ]);
}

#[test]
fn a_free_after_raw_work_meets_a_fence_and_a_query() {
    on_slow_and_quick_devices(&[
        |w| w.write_raw(true),
        |w| w.streams[0].timeline.turn().hand_off(),
    ]);
    on_slow_and_quick_devices(&[|w| w.write_raw(true), |w| w.write(1).map(drop)]);
}

#[test]
fn a_steal_meets_the_owner() {
    on_slow_and_quick_devices(&[|w| w.write(0).map(drop), |w| w.write(1).map(drop)]);
}

#[test]
fn a_steal_meets_the_owners_drop_and_its_successor() {
    on_slow_and_quick_devices(&[
        |w| w.drop_first_stream().and_then(|()| w.write(2)).map(drop),
        |w| w.write(1).map(drop),
    ]);
}

#[test]
#[should_panic(expected = "a race with stream 0")]
fn the_model_notices_work_that_a_free_leaves_out() {
    on_slow_and_quick_devices(&[|w| {
        w.streams[0].timeline.turn().hand_off()?;
        w.write_raw(false)
    }]);
}
