//! Blocks that know their resource, and the list of those that cannot be given back yet.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cuda_core::{Block, Error, ErrorKind, MemoryResource, Result, Stream, default_resource};

use super::streams::StreamId;

/// PyTorch and CuPy both align their blocks to this, and some of their kernels rely on it.
pub(super) const ALIGNMENT: usize = 512;

/// A block, and the resource that it came from. Dropping it leaks the block.
pub(super) struct OwnedBlock {
    pub(super) block: Block,
    resource: Arc<dyn MemoryResource>,
}

impl OwnedBlock {
    /// Allocates from the default resource. The caller has to wait for the block's pending work.
    pub(super) fn allocate(stream: &Stream, layout: Layout) -> Result<Self> {
        let resource = default_resource(stream.device())?;
        Ok(Self { block: resource.allocate(stream, layout)?, resource })
    }

    pub(super) fn range(&self) -> Range<u64> {
        self.block.address..self.block.address + self.block.layout.size() as u64
    }

    /// Gives the block back to its resource.
    ///
    /// # Safety
    ///
    /// The block's pending work must include all unfinished work that uses it.
    pub(super) unsafe fn free(self) {
        // SAFETY: the block came from this resource, and the caller promises the rest.
        unsafe { self.resource.deallocate(self.block) }
    }
}

/// The layout of a block of `size` bytes.
pub(super) fn layout_for(size: usize) -> Result<Layout> {
    Layout::from_size_align(size, ALIGNMENT).map_err(|_| {
        let message = format!("out of memory for {size} bytes: no address space is that large");
        Error::new(ErrorKind::OutOfMemory, message)
    })
}

/// Freed blocks whose pending work is incomplete.
#[derive(Default)]
pub(super) struct Deferred {
    /// By the one stream whose work is missing, if there is just one, and then by ticket.
    blocks: BTreeMap<(Option<StreamId>, u64), OwnedBlock>,
    last_ticket: u64,
}

impl Deferred {
    /// Adds a block that lacks only the work of `stream`. With `None`, it may lack any work.
    pub(super) fn push(&mut self, block: OwnedBlock, stream: Option<StreamId>) {
        self.last_ticket += 1;
        self.blocks.insert((stream, self.last_ticket), block);
    }

    /// Whether any block lacks only the work of one stream.
    pub(super) fn awaits_a_stream(&self) -> bool {
        self.blocks.last_key_value().is_some_and(|((stream, _), _)| stream.is_some())
    }

    /// Removes the blocks that lack only the work of `stream`.
    pub(super) fn take_for(&mut self, stream: StreamId) -> Vec<OwnedBlock> {
        let keys = (Some(stream), 0)..=(Some(stream), u64::MAX);
        self.blocks.extract_if(keys, |_, _| true).map(|(_, block)| block).collect()
    }

    /// A ticket that covers all the blocks so far, or `None` if there are none.
    pub(super) fn ticket(&self) -> Option<u64> {
        (!self.blocks.is_empty()).then_some(self.last_ticket)
    }

    /// Removes the blocks that `ticket` covers.
    pub(super) fn take_up_to(&mut self, ticket: u64) -> Vec<OwnedBlock> {
        let covered = self.blocks.extract_if(.., |&(_, own_ticket), _| own_ticket <= ticket);
        covered.map(|(_, block)| block).collect()
    }
}
