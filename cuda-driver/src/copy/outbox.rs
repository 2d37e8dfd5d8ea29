//! Small uploads that do not wait for their stream.
//!
//! The driver is given bytes of our own, which stay as they are until the copy has run. They are
//! not pinned, since the driver puts so few bytes into the stream's queue itself, which is faster.

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};

use cuda_sys::driver as sys;

use crate::memory::Use;
use crate::ordering::{has_finished, probe};
use crate::raw::RawStream;
use crate::sync::lock;
use crate::{Pending, Result, Stream, callback};

/// For more than this, the driver may wait for the stream itself.
const LARGEST: usize = 64 << 10;
const PAGE: usize = 4 * LARGEST;
/// How many that a burst needed are kept for the next, since new ones take page faults.
const KEPT_PAGES: usize = 16;

/// Bytes that a stream may have yet to read. Its lock is taken before the stream's.
#[derive(Default)]
pub(crate) struct Outbox {
    /// Never grows beyond its capacity, so its bytes stay where they are.
    open: Vec<u8>,
    /// Up to the latest upload.
    work: Pending,
    /// The oldest first, each with the work that reads it.
    full: VecDeque<(Vec<u8>, Pending)>,
}

#[inline]
pub(super) fn suits(stream: &Stream, to: Use, bytes: usize) -> bool {
    // A foreign stream may be gone when its outbox is closed.
    (1..=LARGEST).contains(&bytes)
        && to.is_on(stream.device())
        && !stream.timeline().stream.is_foreign
}

/// # Safety
///
/// `address` must be that of as many bytes of `used` as there are `values`, which [`suits`] took.
pub(super) unsafe fn upload(stream: &Stream, used: Use, address: u64, values: &[u8]) -> Result<()> {
    let mut outbox = lock(stream.outbox());
    // The same few bytes stay in the cache.
    if has_finished(&outbox.work, 0) {
        outbox.open.clear();
        outbox.full.truncate(KEPT_PAGES);
    }
    if outbox.open.capacity() - outbox.open.len() < values.len() {
        outbox.turn_page(stream)?;
    }
    let at = outbox.open.len();
    outbox.open.extend_from_slice(values);
    let kept = outbox.open.as_ptr().wrapping_add(at).cast();
    let turn = stream.eager_turn_for([used].into_iter(), "an upload from another thread")?;
    turn.add_to(stream.timeline(), &mut outbox.work);
    // SAFETY: the stream is ordered for the destination, and the outbox keeps the source.
    let queue =
        || unsafe { sys::cuMemcpyHtoDAsync_v2(address, kept, values.len(), stream.as_raw()) };
    // With no context current, the driver refuses a copy that crosses from one mapping to the next.
    stream.device().with_context(queue).and(turn.finish(false))
}

impl Outbox {
    fn turn_page(&mut self, stream: &Stream) -> Result<()> {
        let mut spare = Vec::new();
        while let Some((_, work)) = self.full.front()
            && (spare.capacity() == 0 || self.full.len() > KEPT_PAGES)
            && probe(work, 0)?
        {
            spare = self.full.pop_front().map_or(spare, |(page, _)| page);
        }
        if !self.open.is_empty() {
            // With a fence of its own, the page is free as early as can be.
            stream.hand_off()?;
            self.full.push_back((mem::take(&mut self.open), self.work.clone()));
        }
        spare.clear();
        spare.reserve_exact(PAGE);
        self.open = spare;
        Ok(())
    }

    /// Has a stream that is being dropped free the bytes when it is done. The caller has its turn,
    /// and has handed it off.
    pub(crate) fn close(self, stream: &RawStream) {
        if !has_finished(&self.work, 0) && !matches!(stream.is_idle(), Ok(true)) {
            // They leak unless the callback runs.
            let pages =
                Vec::from_iter(self.full.into_iter().map(|(page, _)| page).chain([self.open]));
            let pages = ManuallyDrop::new(pages);
            let _ = callback::queue(stream, move || drop(ManuallyDrop::into_inner(pages)));
        }
    }
}
