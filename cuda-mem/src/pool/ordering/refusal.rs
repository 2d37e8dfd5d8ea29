//! The last failure, so that the next is answered with no lock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::Shortage;

/// Changed only while the books are open. A reader that meets a change can get figures of two
/// failures.
#[derive(Default)]
pub(crate) struct Refusal {
    /// Requests of this size or more fail. 0 if none is known to.
    least: AtomicUsize,
    /// Live, held, the largest free block and the limit.
    figures: [AtomicUsize; 4],
}

impl Refusal {
    /// Every shard must be in the books, so that whatever frees memory will call `forget`.
    pub(super) fn note(&self, least: usize, shortage: &Shortage) {
        let Shortage { live, held, largest_free, limit, .. } = *shortage;
        for (figure, value) in self.figures.iter().zip([live, held, largest_free, limit]) {
            figure.store(value, Relaxed);
        }
        self.least.store(least, Release);
    }

    #[inline]
    pub(super) fn forget(&self) {
        if self.least.load(Relaxed) != 0 {
            self.least.store(0, Relaxed);
        }
    }

    /// How the pool stands, if a request of `size` is known to fail.
    #[inline]
    pub(crate) fn of(&self, size: u64) -> Option<Shortage> {
        (1..=size as usize).contains(&self.least.load(Acquire)).then(|| {
            let mut shortage = Shortage::default();
            [shortage.live, shortage.held, shortage.largest_free, shortage.limit] =
                self.figures.each_ref().map(|figure| figure.load(Relaxed));
            shortage
        })
    }
}
