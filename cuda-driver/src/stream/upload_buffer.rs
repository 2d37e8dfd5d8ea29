//! A stream's copies of the values of its small uploads, which lets those uploads return at once.
//!
//! The driver is given bytes of our own, which stay as they are until the copy has run. They are
//! not pinned, because the driver writes a small upload of unpinned bytes straight into the
//! stream's queue, which is faster. The bytes are kept in *pages*, which are vectors of
//! [`PAGE_BYTES`].

use std::collections::VecDeque;
use std::mem;

use cuda_sys::Result;

use crate::ordering::{Pending, has_finished, probe};
use crate::reclaim::{self, FreedBytes};

/// The largest upload that goes through the buffer. For more, the driver may wait for the stream.
pub(crate) const MAX_SMALL_UPLOAD: usize = 64 << 10;
const PAGE_BYTES: usize = 4 * MAX_SMALL_UPLOAD;
/// How many pages are kept after a burst of uploads, because new ones take page faults.
const MAX_KEPT_PAGES: usize = 16;

/// The values of small uploads that one stream may have yet to read.
#[derive(Default)]
pub(crate) struct SmallUploadBuffer {
    /// The page that is being filled. It never grows beyond its capacity, so its bytes never move.
    open: Vec<u8>,
    /// The stream's work up to its latest small upload.
    pub(crate) work: Pending,
    /// The pages that are full, the oldest first, each with the work that reads it.
    full: VecDeque<(Vec<u8>, Pending)>,
}

impl SmallUploadBuffer {
    /// Copies `values`, and returns where the copy is. The caller then adds the upload to `work`,
    /// and the copy stays until that has finished. `record_fence` gives the stream's work so far a
    /// fence.
    #[inline]
    pub(crate) fn store(
        &mut self,
        values: &[u8],
        record_fence: impl FnOnce() -> Result<()>,
    ) -> Result<*const u8> {
        // Starting again from the first byte keeps the same few bytes in the CPU's cache.
        if has_finished(&self.work, 0) {
            self.open.clear();
            self.full.truncate(MAX_KEPT_PAGES);
        }
        if self.open.capacity() - self.open.len() < values.len() {
            self.start_page(record_fence)?;
        }
        let start = self.open.len();
        self.open.extend_from_slice(values);
        Ok(self.open.as_ptr().wrapping_add(start))
    }

    /// Retires the open page, and replaces it with a page whose uploads have finished or else with
    /// a new one. Finished pages beyond [`MAX_KEPT_PAGES`] are freed on the way.
    fn start_page(&mut self, record_fence: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut spare = Vec::new();
        while let Some((_, work)) = self.full.front()
            && (spare.capacity() == 0 || self.full.len() > MAX_KEPT_PAGES)
            && probe(work, 0)?
        {
            spare = self.full.pop_front().map_or(spare, |(page, _)| page);
        }
        if !self.open.is_empty() {
            // With a fence of its own, the page can be reused as early as possible.
            record_fence()?;
            self.full.push_back((mem::take(&mut self.open), self.work.clone()));
        }
        spare.clear();
        spare.reserve_exact(PAGE_BYTES);
        self.open = spare;
        Ok(())
    }

    /// Frees the pages once the uploads have finished. Does not block. Call it with no lock held.
    pub(super) fn free_on_completion(self) {
        if !has_finished(&self.work, 0) {
            reclaim::drop_only_this_after(self.work.clone(), FreedBytes::default(), self);
        }
    }
}
