//! The paged KV cache: one allocation, whose pages are lent to sequences.

use anyhow::{Context, Result};
use cuda_core::{Buffer, SharedSlice, Stream};

use crate::checkpoint::Config;
use crate::linear::Element;

/// A page holds the keys and values of `Config::page_size` positions of one sequence, in every
/// layer. A sequence's pages can be anywhere, so any free page will do for a new one.
pub(crate) struct Cache<T> {
    /// Each layer's part of the allocation. Work on these views does not wait for other streams.
    pub(crate) layers: Vec<SharedSlice<T>>,
    free_pages: Vec<u16>,
}

impl<T: Element> Cache<T> {
    /// # Safety
    ///
    /// Before a stream uses a page, all other streams' work on that page must have finished, or
    /// the stream must have been made to wait for it.
    pub(crate) unsafe fn new(stream: &Stream, config: &Config, pages: u16) -> Result<Self> {
        let per_layer = usize::from(pages) * config.page_size() * 2 * config.n_embd;
        let memory = Buffer::<T>::uninit(stream, config.n_layer * per_layer);
        let memory = memory.context("cannot allocate the KV cache")?.into_shared();
        let memory = memory.map_err(cuda_core::Error::from)?;
        // SAFETY: the caller orders the streams whenever a page passes from one to another.
        let memory = unsafe { memory.assume_disjoint() };
        let layer = |index| memory.slice(index * per_layer..(index + 1) * per_layer);
        Ok(Self {
            layers: (0..config.n_layer).map(layer).collect::<Result<_, _>>()?,
            free_pages: (0..pages).collect(),
        })
    }

    /// Returns `None` if fewer than `count` pages are free.
    pub(crate) fn take(&mut self, count: usize) -> Option<Vec<u16>> {
        let left = self.free_pages.len().checked_sub(count)?;
        Some(self.free_pages.split_off(left))
    }

    pub(crate) fn give_back(&mut self, pages: &[u16]) {
        self.free_pages.extend(pages);
    }
}
