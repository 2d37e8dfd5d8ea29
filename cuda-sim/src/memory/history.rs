//! Who has used which bytes of a page, and whether a new use races with that.

use std::ops::Range;

use super::PAGE;
use crate::ptx::Access;
use crate::world::{Clock, Stamp};

const WORDS: usize = PAGE as usize / 64;

/// Some bytes of a page, a bit for each.
pub(super) struct Bytes {
    first_word: usize,
    words: Vec<u64>,
}

impl Bytes {
    /// None yet, with room for all.
    pub(super) fn new() -> Self {
        Self { first_word: 0, words: vec![0; WORDS] }
    }

    /// Adds an access that is aligned to its `size`, which is less than 64.
    #[inline]
    pub(super) fn add_aligned(&mut self, offset: usize, size: usize) {
        self.words[offset / 64] |= ((1 << size) - 1) << (offset % 64);
    }

    pub(super) fn add(&mut self, bytes: Range<usize>) {
        for word in bytes.start / 64..bytes.end.div_ceil(64) {
            let from = |byte: usize| u64::MAX.unbounded_shl(byte.saturating_sub(word * 64) as u32);
            self.words[word] |= from(bytes.start) & !from(bytes.end);
        }
    }

    /// Gives up the room at both ends.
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

    /// The numbers of the words that both have room for.
    fn common(&self, other: &Self) -> Range<usize> {
        let end = |bytes: &Self| bytes.first_word + bytes.words.len();
        self.first_word.max(other.first_word)..end(self).min(end(other))
    }

    fn first_of_both(&self, other: &Self) -> Option<usize> {
        self.common(other).find_map(|word| {
            let both = self.words[word - self.first_word] & other.words[word - other.first_word];
            (both != 0).then(|| word * 64 + both.trailing_zeros() as usize)
        })
    }

    fn remove(&mut self, other: &Self) {
        for word in self.common(other) {
            self.words[word - self.first_word] &= !other.words[word - other.first_word];
        }
        self.shrink();
    }
}

pub(super) struct Use {
    pub(super) stamp: Stamp,
    pub(super) access: Access,
    pub(super) bytes: Bytes,
}

/// The uses that a later one could race with.
#[derive(Default)]
pub(super) struct History(Vec<Use>);

impl History {
    /// Adds a use that has this `clock`. Calls `race` with each earlier one that it races with, and
    /// the first byte of both. No later use was queued before `horizon`.
    pub(super) fn add(
        &mut self,
        mut new: Use,
        clock: &Clock,
        horizon: u64,
        mut race: impl FnMut(&Use, usize),
    ) {
        new.bytes.shrink();
        self.0.retain_mut(|old| {
            if let Some(byte) = old.bytes.first_of_both(&new.bytes) {
                let is_ordered = clock.follows(&old.stamp);
                let (a, b) = (old.access, new.access);
                if !is_ordered && (a.writes() || b.writes()) && !(a.is_atomic() && b.is_atomic()) {
                    race(old, byte);
                }
                // Whatever races with the old use on these bytes races with the new one too.
                if is_ordered && (a == b || b == Access::Write) {
                    old.bytes.remove(&new.bytes);
                }
            }
            !old.bytes.words.is_empty() && !old.stamp.was_seen_by(horizon)
        });
        self.0.push(new);
    }
}
