//! One replay of a log on one resource.

use std::alloc::Layout;
use std::time::{Duration, Instant};

use cuda_driver::{Device, Stream};
use cuda_mem::{AllocationLog, Block, Error, MemoryResource, Operation, Result};

use crate::progress::Progress;
use crate::subject::{Resource, Subject};

/// The log is timed in about this many stretches, and looked at between them.
const STRETCHES: usize = 480;

pub(crate) struct Outcome {
    pub(crate) resource: Resource,
    /// How many succeeded, and how long they took.
    pub(crate) operations: usize,
    elapsed: Duration,
    pub(crate) peak_live: usize,
    pub(crate) peak_held: usize,
    /// The line of the operation that failed, and why.
    pub(crate) failure: Option<String>,
    pub(crate) samples: Vec<Sample>,
    /// At the peak of live bytes, or else at the failure.
    pub(crate) map: Map,
}

/// One stretch.
pub(crate) struct Sample {
    /// How many operations there had been by its end.
    pub(crate) end: usize,
    pub(crate) least_live: usize,
    pub(crate) most_live: usize,
    pub(crate) held: usize,
}

#[derive(Default)]
pub(crate) struct Map {
    /// How many operations there had been.
    pub(crate) at: usize,
    pub(crate) held: usize,
    /// By address.
    pub(crate) blocks: Vec<Placed>,
}

#[derive(Clone, Copy)]
pub(crate) struct Placed {
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) stream: u32,
}

impl Outcome {
    pub(crate) fn nanoseconds_each(&self) -> f64 {
        self.elapsed.as_secs_f64() * 1e9 / self.operations.max(1) as f64
    }

    /// Peak held over peak live.
    pub(crate) fn overhead(&self) -> f64 {
        self.peak_held.max(1) as f64 / self.peak_live.max(1) as f64
    }
}

/// The live blocks by slot, each with the stream that allocated it. It frees them when dropped.
struct Replay<'a> {
    resource: &'a dyn MemoryResource,
    streams: Vec<Stream>,
    slots: Vec<Option<(Block, u32)>>,
}

impl Replay<'_> {
    #[inline]
    fn step(
        &mut self,
        &Operation { size, slot, stream: number, is_free, .. }: &Operation,
    ) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let (stream, slot) = (&self.streams[number as usize], &mut self.slots[slot as usize]);
        if !is_free {
            let layout = Layout::array::<u8>(size).map_err(|_| Error::out_of_memory(size))?;
            *slot = Some((self.resource.allocate(stream, layout)?, number));
        } else if let Some((mut block, _)) = slot.take() {
            // As in the program that was logged, the stream may have been using the block.
            stream.add_work_to(&mut block.pending)?;
            // SAFETY: the block came from this resource, and no work has touched it.
            unsafe { self.resource.deallocate(block) };
        }
        Ok(())
    }

    fn map(&self, at: usize, held: usize) -> Map {
        let placed = |(block, stream): &(Block, u32)| Placed {
            address: block.address,
            size: block.layout.size() as u64,
            stream: *stream,
        };
        let mut blocks = Vec::from_iter(self.slots.iter().flatten().map(placed));
        blocks.sort_unstable_by_key(|block| block.address);
        Map { at, held, blocks }
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        // SAFETY: as in `step`.
        self.slots
            .drain(..)
            .flatten()
            .for_each(|(block, _)| unsafe { self.resource.deallocate(block) });
    }
}

/// The live bytes after each of `operations`.
fn live_bytes(before: usize, operations: &[Operation]) -> impl Iterator<Item = usize> {
    operations.iter().scan(before, |live, operation| {
        *live = if operation.is_free { *live - operation.size } else { *live + operation.size };
        Some(*live)
    })
}

pub(crate) fn run(
    log: &AllocationLog,
    device: &Device,
    resource: Resource,
    subject: &Subject,
) -> Result<Outcome> {
    let all = log.operations();
    let streams = (0..log.streams()).map(|_| device.new_stream()).collect::<Result<_>>()?;
    let slots = (0..log.slots()).map(|_| None).collect();
    let mut replay = Replay { resource: subject.resource(), streams, slots };
    let peak =
        live_bytes(0, all).position(|live| live == log.peak_live_bytes()).map_or(0, |at| at + 1);

    let (operations, elapsed, peak_live, peak_held, failure, samples, map) = Default::default();
    let mut outcome =
        Outcome { resource, operations, elapsed, peak_live, peak_held, failure, samples, map };
    let (progress, mut live) = (Progress::replaying(resource, all.len()), 0);
    while outcome.operations < all.len() && outcome.failure.is_none() {
        let start = outcome.operations;
        let stop = if start < peak { peak } else { all.len() };
        let stretch = &all[start..stop.min(start + all.len().div_ceil(STRETCHES))];
        let started = Instant::now();
        let failed =
            stretch.iter().enumerate().find_map(|(at, step)| Some((at, replay.step(step).err()?)));
        outcome.elapsed += started.elapsed();

        let done = failed.as_ref().map_or(stretch.len(), |(at, _)| *at);
        outcome.failure = failed.map(|(at, error)| format!("line {}: {error}", stretch[at].line));
        let mut sample = Sample { end: start + done, least_live: live, most_live: live, held: 0 };
        for after in live_bytes(live, &stretch[..done]) {
            (sample.least_live, sample.most_live, live) =
                (sample.least_live.min(after), sample.most_live.max(after), after);
        }
        outcome.peak_live = outcome.peak_live.max(sample.most_live);
        let held = subject.held()?;
        (sample.held, outcome.peak_held) = held.unwrap_or((sample.most_live, outcome.peak_live));
        if sample.end == peak || outcome.failure.is_some() {
            outcome.map = replay.map(sample.end, held.map_or(live, |(held, _)| held));
        }
        outcome.operations = sample.end;
        outcome.samples.push(sample);
        progress.advance(done);
    }
    Ok(outcome)
}
