//! An adaptor that raises the alignment of blocks.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Error, Result, Stream};

use super::shared::{Shared, impl_debug};
use crate::resource::{Block, MemoryResource, forward_to_upstream};

/// Aligns each block to a given alignment, and pads its size to a multiple of that alignment.
/// Direct storage I/O needs such blocks.
#[derive(Clone)]
pub struct Aligned(Arc<Shared<usize>>);

impl Aligned {
    /// Wraps `upstream`, and aligns its blocks to at least `alignment` bytes.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless `alignment` is a
    /// power of two.
    pub fn new(upstream: impl MemoryResource, alignment: usize) -> Result<Self> {
        if !alignment.is_power_of_two() {
            return Err(invalid(format!("an alignment must be a power of two, not {alignment}")));
        }
        Ok(Self(Shared::new(upstream, alignment)))
    }

    /// The layout to request from the upstream in place of `layout`.
    fn upstream_layout(&self, layout: Layout) -> Result<Layout> {
        let alignment = self.0.state;
        let aligned =
            layout.align_to(alignment).map_err(|_| Error::out_of_memory(layout.size()))?;
        Ok(aligned.pad_to_align())
    }
}

// SAFETY: a block that fits the upstream's layout also fits the requested layout. The upstream gets
// each block back with the layout that it was allocated with.
unsafe impl MemoryResource for Aligned {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let block = self.0.upstream.allocate(stream, self.upstream_layout(layout)?)?;
        Ok(Block { layout, ..block })
    }

    unsafe fn deallocate(&self, block: Block) {
        if let Ok(layout) = self.upstream_layout(block.layout) {
            // SAFETY: the upstream allocated the block with this layout.
            unsafe { self.0.upstream.deallocate(Block { layout, ..block }) }
        }
    }

    forward_to_upstream!(this => this.0.upstream);
}

impl_debug!(Aligned);
