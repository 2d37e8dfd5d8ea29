//! Sequences of allocations and frees, such as the logs in `benches/logs`, and code that replays
//! them on an allocator.

use std::alloc::Layout;
use std::error::Error;

use cuda_core::{Block, MemoryResource, Stream};
use cuda_mem::AllocationLog;

macro_rules! logs {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../../benches/logs/", $name, ".csv.xz")))),*]
    };
}

/// The name and the xz-compressed contents of each log.
pub(crate) const LOGS: [(&str, &[u8]); 4] =
    logs!("gpt2-train", "resnet50-train", "llama-decode", "columnar-8-streams");

/// One allocation or free.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub(crate) size: usize,
    /// Identifies the block among those that are live. An allocation fills the slot, and a free
    /// empties it.
    pub(crate) slot: u32,
    /// An index into the streams that the script is replayed on.
    pub(crate) stream: u16,
    pub(crate) is_free: bool,
}

/// A list of operations under construction. It reuses the slots of freed blocks, so that a replay
/// needs as few slots as possible.
#[derive(Default)]
pub(crate) struct Script {
    pub(crate) ops: Vec<Op>,
    /// For each slot, the allocation that filled it, or `None` if the slot is empty.
    pub(crate) slots: Vec<Option<Op>>,
    empty_slots: Vec<u32>,
    /// The number of streams that a replay needs.
    pub(crate) streams: usize,
    /// The bytes that are allocated after the last operation.
    pub(crate) live: usize,
    /// The highest value that `live` has had.
    pub(crate) peak_live: usize,
}

impl Script {
    /// Reads an xz-compressed log, and appends a free for each block that the log leaves live.
    pub(crate) fn from_log(mut compressed: &[u8]) -> Result<Self, Box<dyn Error>> {
        let mut text = Vec::new();
        lzma_rs::xz_decompress(&mut compressed, &mut text)?;
        let log = AllocationLog::read(&text[..])?;
        let mut script = Self::default();
        // Maps each slot of the log to the script's slot for the same block.
        let mut slots = vec![0; log.slots()];
        for operation in log.operations() {
            let stream = operation.stream as usize;
            let slot = &mut slots[operation.slot as usize];
            if operation.is_free {
                script.free_on(stream, *slot);
            } else {
                *slot = script.allocate(stream, operation.size);
            }
        }
        script.free_all();
        Ok(script)
    }

    /// Appends an allocation of `size` bytes, and returns its slot.
    pub(crate) fn allocate(&mut self, stream: usize, size: usize) -> u32 {
        let slot = self.empty_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        let op = Op { size, slot, stream: stream as u16, is_free: false };
        self.slots[slot as usize] = Some(op);
        self.ops.push(op);
        self.live += size;
        self.streams = self.streams.max(stream + 1);
        self.peak_live = self.peak_live.max(self.live);
        slot
    }

    /// Appends a free of the block in `slot`, on the stream that allocated it. Does nothing if the
    /// slot is empty.
    pub(crate) fn free(&mut self, slot: u32) {
        if let Some(allocation) = self.slots[slot as usize] {
            self.free_on(allocation.stream.into(), slot);
        }
    }

    /// Appends a free for every live block.
    pub(crate) fn free_all(&mut self) {
        (0..self.slots.len() as u32).for_each(|slot| self.free(slot));
    }

    fn free_on(&mut self, stream: usize, slot: u32) {
        let op = self.slots[slot as usize].take().expect("the slot is live");
        self.ops.push(Op { stream: stream as u16, is_free: true, ..op });
        self.live -= op.size;
        self.streams = self.streams.max(stream + 1);
        self.empty_slots.push(slot);
    }
}

/// An allocator that a script can be replayed on. As in CUDA, a free is ordered on a stream.
pub(crate) trait Allocator {
    type Block;
    fn allocate(&self, stream: &Stream, size: usize) -> Option<Self::Block>;
    fn free(&self, stream: &Stream, block: Self::Block, size: usize);
}

impl Allocator for dyn MemoryResource {
    type Block = Block;

    #[inline(always)]
    fn allocate(&self, stream: &Stream, size: usize) -> Option<Block> {
        MemoryResource::allocate(self, stream, Layout::array::<u8>(size).ok()?).ok()
    }

    #[inline(always)]
    fn free(&self, stream: &Stream, mut block: Block, _: usize) {
        stream.add_work_to(&mut block.pending).unwrap();
        // SAFETY: the block came from this resource. Only `stream` may have used it, and that
        // stream's work has just been added to the block's pending work.
        unsafe { self.deallocate(block) }
    }
}

/// Runs `ops`, keeping the live blocks in `slots`. Stops at the first allocation that fails.
pub(crate) fn replay<A: Allocator + ?Sized>(
    allocator: &A,
    streams: &[Stream],
    slots: &mut [Option<A::Block>],
    ops: &[Op],
) -> Result<(), String> {
    for op in ops {
        let stream = &streams[usize::from(op.stream)];
        let slot = &mut slots[op.slot as usize];
        if op.is_free {
            allocator.free(stream, slot.take().expect("the slot is live"), op.size);
        } else {
            let block = allocator.allocate(stream, op.size);
            *slot = Some(block.ok_or_else(|| format!("out of memory for {} bytes", op.size))?);
        }
    }
    Ok(())
}

/// Replays the whole of `script`, `passes` times. If an allocation fails, frees the blocks that are
/// still live and returns the error.
pub(crate) fn complete(
    resource: &dyn MemoryResource,
    streams: &[Stream],
    script: &Script,
    passes: usize,
) -> Result<(), String> {
    let mut slots = Vec::from_iter(script.slots.iter().map(|_| None));
    let outcome = (0..passes).try_for_each(|_| replay(resource, streams, &mut slots, &script.ops));
    slots.into_iter().flatten().for_each(|block| resource.free(&streams[0], block, 0));
    outcome
}
