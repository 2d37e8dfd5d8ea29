//! Replaying a log on one resource, and measuring its time and memory.

use std::alloc::Layout;
use std::time::{Duration, Instant};

use cuda_driver::{Device, Stream};
use cuda_mem::{AllocationLog, Block, Error, MemoryResource, Operation, Result};

use crate::progress::Progress;
use crate::resource::{Resource, ResourceName};

/// The log is timed in about this many batches. Memory is measured between them, outside the
/// timing.
const BATCHES: usize = 480;

pub(crate) struct Outcome {
    pub(crate) resource: ResourceName,
    /// The number of operations that succeeded.
    pub(crate) operations: usize,
    elapsed: Duration,
    pub(crate) peak_live: usize,
    pub(crate) peak_held: usize,
    /// The line of the operation that failed, and its error.
    pub(crate) failure: Option<String>,
    pub(crate) samples: Vec<Sample>,
    /// The blocks at the failure if there was one, and otherwise at the peak of live bytes.
    pub(crate) snapshot: Snapshot,
}

/// The bytes of one batch.
pub(crate) struct Sample {
    /// The number of operations up to the end of the batch.
    pub(crate) end: usize,
    pub(crate) min_live: usize,
    pub(crate) max_live: usize,
    pub(crate) held: usize,
}

/// The live blocks at one moment.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// The number of operations before that moment.
    pub(crate) operations: usize,
    pub(crate) held: usize,
    /// In order of address.
    pub(crate) blocks: Vec<LiveBlock>,
}

#[derive(Clone, Copy)]
pub(crate) struct LiveBlock {
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) stream: u32,
}

impl LiveBlock {
    pub(crate) fn end(&self) -> u64 {
        self.address + self.size
    }
}

impl Outcome {
    fn new(resource: ResourceName) -> Self {
        Self {
            resource,
            operations: 0,
            elapsed: Duration::ZERO,
            peak_live: 0,
            peak_held: 0,
            failure: None,
            samples: Vec::new(),
            snapshot: Snapshot::default(),
        }
    }

    pub(crate) fn nanoseconds_each(&self) -> f64 {
        self.elapsed.as_secs_f64() * 1e9 / self.operations.max(1) as f64
    }

    /// Returns the peak of held bytes divided by the peak of live bytes.
    pub(crate) fn overhead(&self) -> f64 {
        self.peak_held.max(1) as f64 / self.peak_live.max(1) as f64
    }
}

/// A replay in progress. Dropping it frees the blocks that are still live.
struct Replay<'a> {
    resource: &'a dyn MemoryResource,
    streams: Vec<Stream>,
    /// By slot: the live block, and the number of the stream that allocated it.
    slots: Vec<Option<(Block, u32)>>,
}

impl Replay<'_> {
    /// Applies operations until one fails. Returns that operation's index and its error.
    fn apply_all(&mut self, operations: &[Operation]) -> Result<(), (usize, Error)> {
        for (index, operation) in operations.iter().enumerate() {
            self.apply(operation).map_err(|error| (index, error))?;
        }
        Ok(())
    }

    #[inline]
    fn apply(&mut self, operation: &Operation) -> Result<()> {
        let size = operation.size;
        if size == 0 {
            return Ok(());
        }
        let stream = &self.streams[operation.stream as usize];
        let slot = &mut self.slots[operation.slot as usize];
        if !operation.is_free {
            let layout = Layout::array::<u8>(size).map_err(|_| Error::out_of_memory(size))?;
            *slot = Some((self.resource.allocate(stream, layout)?, operation.stream));
        } else if let Some((mut block, _)) = slot.take() {
            // In the program that was logged, the stream may still have been using the block.
            stream.add_work_to(&mut block.pending)?;
            // SAFETY: the block came from this resource, and the replay queues no work on it.
            unsafe { self.resource.deallocate(block) };
        }
        Ok(())
    }

    fn live_blocks(&self) -> Vec<LiveBlock> {
        let describe = |(block, stream): &(Block, u32)| LiveBlock {
            address: block.address,
            size: block.layout.size() as u64,
            stream: *stream,
        };
        let mut blocks = Vec::from_iter(self.slots.iter().flatten().map(describe));
        blocks.sort_unstable_by_key(|block| block.address);
        blocks
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        for (block, _) in self.slots.drain(..).flatten() {
            // SAFETY: the block came from this resource, and the replay queues no work on it.
            unsafe { self.resource.deallocate(block) };
        }
    }
}

fn live_bytes_after(operation: &Operation, before: usize) -> usize {
    if operation.is_free { before - operation.size } else { before + operation.size }
}

/// Returns the number of operations after which the live bytes first reach their peak.
fn operations_until_peak(log: &AllocationLog) -> usize {
    let mut live = 0;
    for (index, operation) in log.operations().iter().enumerate() {
        live = live_bytes_after(operation, live);
        if live == log.peak_live_bytes() {
            return index + 1;
        }
    }
    0
}

/// Replays the log until it ends or an operation fails. Such a failure is part of the outcome.
pub(crate) fn run(
    log: &AllocationLog,
    device: &Device,
    name: ResourceName,
    resource: &Resource,
) -> Result<Outcome> {
    let operations = log.operations();
    let mut replay = Replay {
        resource: resource.as_dyn(),
        streams: (0..log.streams()).map(|_| device.new_stream()).collect::<Result<_>>()?,
        slots: (0..log.slots()).map(|_| None).collect(),
    };
    let peak = operations_until_peak(log);
    let batch_len = operations.len().div_ceil(BATCHES);
    let progress = Progress::replaying(name, operations.len());

    let mut outcome = Outcome::new(name);
    let mut live = 0;
    while outcome.operations < operations.len() && outcome.failure.is_none() {
        // One batch ends exactly at the peak, so that the snapshot can be taken there.
        let start = outcome.operations;
        let stop = if start < peak { peak } else { operations.len() };
        let mut batch = &operations[start..stop.min(start + batch_len)];

        let started = Instant::now();
        let result = replay.apply_all(batch);
        outcome.elapsed += started.elapsed();
        if let Err((index, error)) = result {
            outcome.failure = Some(format!("line {}: {error}", batch[index].line));
            batch = &batch[..index];
        }
        let end = start + batch.len();
        outcome.operations = end;

        let mut min_live = live;
        let mut max_live = live;
        for operation in batch {
            live = live_bytes_after(operation, live);
            min_live = min_live.min(live);
            max_live = max_live.max(live);
        }
        let held = resource.held()?;
        outcome.peak_live = outcome.peak_live.max(max_live);
        outcome.peak_held = held.map_or(outcome.peak_live, |held| held.peak);
        let held_now = held.map(|held| held.now);
        outcome.samples.push(Sample {
            end,
            min_live,
            max_live,
            held: held_now.unwrap_or(max_live),
        });
        if end == peak || outcome.failure.is_some() {
            let blocks = replay.live_blocks();
            outcome.snapshot = Snapshot { operations: end, held: held_now.unwrap_or(live), blocks };
        }
        progress.advance(batch.len());
    }
    Ok(outcome)
}
