//! Raising the alignment of blocks.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Error, Result, Stream};

use super::{Shared, share};
use crate::resource::forward_questions;
use crate::resource::{Block, MemoryResource};

/// Aligns each block, and pads it to a multiple of the alignment, as direct storage needs.
#[derive(Clone)]
pub struct Aligned(Arc<Shared<usize>>);

impl Aligned {
    /// Aligns to at least `alignment` bytes.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless that is a power of two.
    pub fn new(upstream: impl MemoryResource, alignment: usize) -> Result<Self> {
        if !alignment.is_power_of_two() {
            return Err(invalid(format!("an alignment must be a power of two, not {alignment}")));
        }
        Ok(Self(share(upstream, alignment)))
    }

    fn raise(&self, layout: Layout) -> Result<Layout> {
        let raised =
            layout.align_to(self.0.state).map_err(|_| Error::out_of_memory(layout.size()))?;
        Ok(raised.pad_to_align())
    }
}

// SAFETY: a block that fits the raised layout fits the one asked for, and goes back as it came.
unsafe impl MemoryResource for Aligned {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        Ok(Block { layout, ..self.0.upstream.allocate(stream, self.raise(layout)?)? })
    }

    unsafe fn deallocate(&self, block: Block) {
        if let Ok(layout) = self.raise(block.layout) {
            // SAFETY: that is the layout that the upstream gave it.
            unsafe { self.0.upstream.deallocate(Block { layout, ..block }) }
        }
    }

    forward_questions!(this => this.0.upstream);
}

debug_by_name!(Aligned);
