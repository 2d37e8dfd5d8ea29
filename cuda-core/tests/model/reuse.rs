//! Reuse of memory between streams, in a pool that has room for one block.

use std::sync::atomic::Ordering::Relaxed;

use crate::ordering::Access::Write;
use crate::ordering::{Tracker, has_finished};
use crate::pool::policy::reuse::{take_busy, take_own, take_ready};
use crate::pool::shards::{Allocation, Shards};
use crate::raw::RawStream;
use crate::world::{History, explore};
use crate::{Pending, Result, Stream};

const SIZE: u64 = 512;

/// Stream 2 has the slot of stream 0, so it may be used only after stream 0 has been dropped.
struct World {
    streams: [Stream; 3],
    shards: Shards,
    history: History,
}

impl World {
    /// Returns a world in which stream 0 has used the block and freed it.
    fn new(is_quick: bool) -> Result<Self> {
        let stream =
            |index| Stream::new(RawStream { is_quick, ..RawStream::new(index) }, index % 2);
        let streams = [0, 1, 2].map(stream);
        let shards = Shards::new(SIZE, true);
        let mut state = shards.lock_state();
        let shard = state.shard_index(&streams[0], SIZE)?;
        state.add_unit(&(0..SIZE));
        state.add_spare(shard, 0..SIZE, Pending::default());
        drop(state);
        let world = Self { streams, shards, history: History::default() };
        assert!(world.write(0)?);
        Ok(world)
    }

    /// Tries the fast path, and then steps 2 and 4. Returns `None` if another thread has the block.
    fn allocate(&self, stream: &Stream) -> Result<Option<Allocation>> {
        if let Some(block) = self.shards.allocate(stream, SIZE) {
            return Ok(Some(block));
        }
        let mut state = self.shards.lock_state();
        let shard = state.shard_index(stream, SIZE)?;
        if let Some(block) = take_own(&mut state, shard, SIZE) {
            return Ok(Some(block));
        }
        let ready = take_ready(&mut state, shard, SIZE, 0)?;
        Ok(ready.or_else(|| take_busy(&mut state, shard, SIZE)))
    }

    /// Allocates, writes and frees as a buffer does. Returns whether it got the block.
    fn write(&self, stream: usize) -> Result<bool> {
        let Some(block) = self.allocate(&self.streams[stream])? else { return Ok(false) };
        let mut tracker = Tracker::new(block.pending);
        self.streams[stream].submit(&[(&tracker, &self.history, Write)])?;
        self.shards.free(block.id, tracker.take_pending());
        Ok(true)
    }

    /// Allocates on stream 0, writes with a raw call, and frees. If `reports_work`, it adds the raw
    /// call to the block's pending work, as a correct program does.
    fn write_raw(&self, reports_work: bool) -> Result<()> {
        let stream = &self.streams[0];
        // After this first call, adding the stream's work can take its lock-free path.
        Pending::default().add(&stream.timeline)?;
        let Some(mut block) = self.allocate(stream)? else { return Ok(()) };
        if !has_finished(&block.pending, stream.timeline.id) {
            self.shards.free(block.id, block.pending);
            return Ok(());
        }
        stream.queue([(&self.history, Write)]);
        if reports_work {
            block.pending.add(&stream.timeline)?;
        }
        self.shards.free(block.id, block.pending);
        Ok(())
    }

    fn drop_first_stream(&self) -> Result<()> {
        let timeline = &self.streams[0].timeline;
        let mut stream_lock = timeline.lock();
        stream_lock.fence_earlier_uses()?;
        stream_lock.set_suspended(true);
        drop(stream_lock);
        timeline.stream.is_destroyed.store(true, Relaxed);
        Ok(())
    }

    /// Checks that the block has not been lost, and that its next owner is ordered after all the
    /// others.
    fn finish(&mut self) -> Result<()> {
        assert!(self.write(1)?);
        assert_eq!(self.shards.lock_state().live(), 0);
        Ok(())
    }
}

fn on_slow_and_quick_devices(threads: &'static [fn(&World) -> Result<()>]) {
    for is_quick in [false, true] {
        explore(move || World::new(is_quick), threads, World::finish);
    }
}

#[test]
fn freeing_is_safe_while_a_fence_is_recorded() {
    on_slow_and_quick_devices(&[
        |w| w.write(0).map(drop),
        |w| w.streams[0].timeline.lock().fence_earlier_uses(),
    ]);
}

#[test]
fn freeing_after_raw_work_is_safe_during_a_fence_or_a_readiness_query() {
    on_slow_and_quick_devices(&[
        |w| w.write_raw(true),
        |w| w.streams[0].timeline.lock().fence_earlier_uses(),
    ]);
    on_slow_and_quick_devices(&[|w| w.write_raw(true), |w| w.write(1).map(drop)]);
}

#[test]
fn cross_stream_reuse_is_safe_while_the_owner_allocates() {
    on_slow_and_quick_devices(&[|w| w.write(0).map(drop), |w| w.write(1).map(drop)]);
}

#[test]
fn cross_stream_reuse_is_safe_while_the_owner_is_dropped_and_replaced() {
    on_slow_and_quick_devices(&[
        |w| w.drop_first_stream().and_then(|()| w.write(2)).map(drop),
        |w| w.write(1).map(drop),
    ]);
}

#[test]
#[should_panic(expected = "a race with stream 0")]
fn the_model_notices_work_that_a_free_leaves_out() {
    on_slow_and_quick_devices(&[|w| {
        w.streams[0].timeline.lock().fence_earlier_uses()?;
        w.write_raw(false)
    }]);
}
