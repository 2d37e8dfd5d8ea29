//! The allocation logs of `benches/logs`, and replaying such work on a resource.

use std::alloc::Layout;
use std::error::Error;

use cuda_core::{Block, MemoryResource, Stream};
use cuda_mem::AllocationLog;

macro_rules! logs {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../../benches/logs/", $name, ".csv.xz")))),*]
    };
}

pub(crate) const LOGS: [(&str, &[u8]); 4] =
    logs!("gpt2-train", "resnet50-train", "llama-decode", "columnar-8-streams");

/// Allocates a block into a slot, or frees the one that is there.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub(crate) size: usize,
    pub(crate) slot: u32,
    pub(crate) stream: u16,
    pub(crate) is_free: bool,
}

/// Writes operations, with as few slots as will do.
#[derive(Default)]
pub(crate) struct Script {
    pub(crate) ops: Vec<Op>,
    /// By slot: the operation that filled it, while it is live.
    pub(crate) slots: Vec<Option<Op>>,
    vacant: Vec<u32>,
    pub(crate) streams: usize,
    pub(crate) live: usize,
    pub(crate) peak_live: usize,
}

impl Script {
    /// Reads a log that is compressed with xz, and frees at the end what it leaves live.
    pub(crate) fn from_log(mut compressed: &[u8]) -> Result<Self, Box<dyn Error>> {
        let mut text = Vec::new();
        lzma_rs::xz_decompress(&mut compressed, &mut text)?;
        let log = AllocationLog::read(&text[..])?;
        // By the log's slot.
        let mut script = Self::default();
        let mut slots = vec![0; log.slots()];
        for operation in log.operations() {
            let stream = operation.stream as usize;
            let slot = &mut slots[operation.slot as usize];
            match operation.is_free {
                true => script.free_on(stream, *slot),
                false => *slot = script.allocate(stream, operation.size),
            }
        }
        script.free_all();
        Ok(script)
    }

    pub(crate) fn allocate(&mut self, stream: usize, size: usize) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        let op = Op { size, slot, stream: stream as u16, is_free: false };
        self.slots[slot as usize] = Some(op);
        self.ops.push(op);
        (self.live, self.streams) = (self.live + size, self.streams.max(stream + 1));
        self.peak_live = self.peak_live.max(self.live);
        slot
    }

    /// Frees a block on the stream that allocated it.
    pub(crate) fn free(&mut self, slot: u32) {
        self.slots[slot as usize].inspect(|op| self.free_on(op.stream.into(), slot));
    }

    pub(crate) fn free_all(&mut self) {
        (0..self.slots.len() as u32).for_each(|slot| self.free(slot));
    }

    fn free_on(&mut self, stream: usize, slot: u32) {
        let op = self.slots[slot as usize].take().expect("the slot is live");
        self.ops.push(Op { stream: stream as u16, is_free: true, ..op });
        (self.live, self.streams) = (self.live - op.size, self.streams.max(stream + 1));
        self.vacant.push(slot);
    }
}

/// What operations run on. As in CUDA, a block is freed in the order of a stream.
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
        // SAFETY: the block came from this resource, and only the stream may have used it.
        unsafe { self.deallocate(block) }
    }
}

/// Runs `ops`. Fails with the first allocation that does.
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

/// Runs all of `script` `passes` times, and frees what a failure leaves live.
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
