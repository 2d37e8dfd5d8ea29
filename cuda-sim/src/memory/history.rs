//! Records which operations have used which bytes of a page, and finds the uses that race.

use std::ops::Range;
use std::sync::Arc;

use crate::clock::{Clock, Operation};
use crate::ptx::Access;

/// Accesses are tracked in pages of this many bytes.
pub(super) const PAGE_SIZE: u64 = 64 << 10;

const WORDS_PER_PAGE: usize = PAGE_SIZE as usize / 64;

/// A set of the bytes of one page, with a bit for each byte.
pub(super) struct ByteSet {
    /// The index within the page of `words[0]`. The words before and after `words` are zero.
    first_word: usize,
    words: Vec<u64>,
}

impl ByteSet {
    /// Makes an empty set that has words for the whole page, as adding to it requires.
    pub(super) fn new() -> Self {
        Self { first_word: 0, words: vec![0; WORDS_PER_PAGE] }
    }

    /// Adds a range of bytes that is not empty.
    #[inline]
    pub(super) fn add(&mut self, bytes: Range<usize>) {
        let from_start = u64::MAX << (bytes.start % 64);
        let through_end = u64::MAX >> (63 - (bytes.end - 1) % 64);
        match &mut self.words[bytes.start / 64..bytes.end.div_ceil(64)] {
            [only] => *only |= from_start & through_end,
            [first, middle @ .., last] => {
                *first |= from_start;
                middle.fill(u64::MAX);
                *last |= through_end;
            }
            [] => {}
        }
    }

    /// Drops the zero words at both ends. No bytes can be added afterwards.
    fn shrink(&mut self) {
        let end = self.words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        let start = self.words[..end].iter().position(|&word| word != 0).unwrap_or(0);
        if end - start < self.words.len() {
            *self = Self {
                first_word: self.first_word + start,
                words: self.words[start..end].to_vec(),
            };
        }
    }

    /// The indices of the words that both sets store.
    fn common_words(&self, other: &Self) -> Range<usize> {
        let end = |bytes: &Self| bytes.first_word + bytes.words.len();
        self.first_word.max(other.first_word)..end(self).min(end(other))
    }

    /// Returns the first byte that is in both sets.
    fn first_of_both(&self, other: &Self) -> Option<usize> {
        self.common_words(other).find_map(|word| {
            let both = self.words[word - self.first_word] & other.words[word - other.first_word];
            (both != 0).then(|| word * 64 + both.trailing_zeros() as usize)
        })
    }

    fn remove(&mut self, other: &Self) {
        for word in self.common_words(other) {
            self.words[word - self.first_word] &= !other.words[word - other.first_word];
        }
        self.shrink();
    }
}

/// The bytes of a page that one operation has accessed in one way.
pub(super) struct Use {
    pub(super) operation: Arc<Operation>,
    pub(super) access: Access,
    pub(super) bytes: ByteSet,
}

/// The uses of a page that a later use could still race with.
#[derive(Default)]
pub(super) struct History(Vec<Use>);

impl History {
    /// Adds the use `new`, whose operation has this `clock`. Calls `on_race` with each earlier use
    /// that races with it, and the first byte that both touch.
    ///
    /// No pending work was queued before the serial `oldest_pending`. So a use that the host had
    /// seen finish by then cannot race with anything, and is dropped.
    pub(super) fn add(
        &mut self,
        mut new: Use,
        clock: &Clock,
        oldest_pending: u64,
        mut on_race: impl FnMut(&Use, usize),
    ) {
        new.bytes.shrink();
        self.0.retain_mut(|old| {
            if let Some(byte) = old.bytes.first_of_both(&new.bytes) {
                // An early clock does not include its own operation.
                let is_ordered =
                    Arc::ptr_eq(&old.operation, &new.operation) || clock.is_after(&old.operation);
                let either_writes = old.access.writes() || new.access.writes();
                let both_are_atomic = old.access.is_atomic() && new.access.is_atomic();
                if !is_ordered && either_writes && !both_are_atomic {
                    on_race(old, byte);
                }
                // The new use replaces the old one on these bytes if anything that would race with
                // the old use also races with the new one.
                if is_ordered && (old.access == new.access || new.access == Access::Write) {
                    old.bytes.remove(&new.bytes);
                }
            }
            !old.bytes.words.is_empty() && !old.operation.was_seen_by(oldest_pending)
        });
        self.0.push(new);
    }
}
