//! Places an arena's blocks: best fit, starting at offset 0 and with no upper limit.
//!
//! The pool's heaps cannot do this job. Each stream of a capture may take different free ranges, so
//! whether two neighbouring ranges count as one depends on the stream that asks.

use std::mem;
use std::ops::Range;

use rangemap::RangeMap;

/// Which offsets of an arena are free.
#[derive(Default)]
pub(super) struct Ranges {
    /// The free ranges below `end`. Each has its *users*: the operations of the open capture that
    /// the range's next owner has to follow. Neighbours with the same users are merged.
    free: RangeMap<usize, Vec<usize>>,
    /// No byte at or after this offset has been handed out yet.
    end: usize,
}

impl Ranges {
    /// Finds the best place for `size` bytes, using only free ranges whose users `is_ready`
    /// accepts. The place extends past `end` only if it fits nowhere else. Returns `None` if its
    /// offsets would overflow.
    pub(super) fn find(
        &self,
        size: usize,
        align: usize,
        is_ready: impl Fn(&[usize]) -> bool,
    ) -> Option<Range<usize>> {
        let place_at = |start: usize| {
            let start = start.checked_next_multiple_of(align)?;
            Some(start..start.checked_add(size)?)
        };
        let ready = self
            .free
            .iter()
            .filter(|(_, users)| users.is_empty() || is_ready(users))
            .map(|(range, _)| range.clone());

        // A run is a sequence of ready ranges with no gap. The empty range at `end` makes the last
        // run the one that can be extended without limit.
        let mut smallest_fit: Option<Range<usize>> = None;
        let mut run = 0..0;
        for range in ready.chain(Some(self.end..self.end)) {
            if range.start != run.end {
                let fits = place_at(run.start).is_some_and(|block| block.end <= run.end);
                if fits && smallest_fit.as_ref().is_none_or(|best| run.len() < best.len()) {
                    smallest_fit = Some(run.clone());
                }
                run.start = range.start;
            }
            run.end = range.end;
        }
        place_at(smallest_fit.unwrap_or(run).start)
    }

    /// Hands out a range that [`find`](Self::find) returned. Returns the users of its bytes, the
    /// latest first.
    pub(super) fn take(&mut self, block: &Range<usize>) -> Vec<usize> {
        if block.end > self.end {
            // Any padding before the block stays free.
            self.free.insert(self.end..block.end, Vec::new());
            self.end = block.end;
        }
        let mut users: Vec<usize> =
            self.free.overlapping(block).flat_map(|(_, users)| users).copied().collect();
        users.sort_unstable_by(|a, b| b.cmp(a));
        users.dedup();
        self.free.remove(block.clone());
        users
    }

    /// Frees `range`, which must not be empty. Its next owner has to follow `users`.
    pub(super) fn give_back(&mut self, range: Range<usize>, users: Vec<usize>) {
        self.free.insert(range, users);
    }

    /// Returns the offset from which on every byte is free.
    pub(super) fn end_of_blocks(&self) -> usize {
        self.free.gaps(&(0..self.end)).last().map_or(0, |blocks| blocks.end)
    }

    /// Forgets the offsets from `end` on, which must be free.
    pub(super) fn truncate(&mut self, end: usize) {
        if end < self.end {
            self.free.remove(end..self.end);
            self.end = end;
        }
    }

    /// Clears the users of all free ranges, because a new capture follows all earlier ones anyway.
    pub(super) fn forget_users(&mut self) {
        for (range, _) in mem::take(&mut self.free) {
            self.free.insert(range, Vec::new());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The model of one byte of the arena.
    #[derive(Clone, Copy)]
    enum Byte {
        Unused,
        Live,
        FreedBy(usize),
    }

    impl Byte {
        /// Even users are always ready, and odd users never are.
        fn is_ready(&self) -> bool {
            match self {
                Self::Unused => true,
                Self::Live => false,
                Self::FreedBy(user) => user.is_multiple_of(2),
            }
        }

        fn user(&self) -> Option<usize> {
            if let Self::FreedBy(user) = *self { Some(user) } else { None }
        }
    }

    proptest! {
        #[test]
        fn blocks_do_not_overlap_inherit_their_users_and_extend_the_arena_only_if_they_must(
            steps in prop::collection::vec((1..9usize, 0..3u32, 0..6usize, any::<bool>()), 1..80),
        ) {
            let mut ranges = Ranges::default();
            let mut live = Vec::<Range<usize>>::new();
            let mut bytes = vec![Byte::Unused; 1024];
            for (size, log2_align, user, is_free) in steps {
                if is_free && !live.is_empty() {
                    let block = live.swap_remove(size % live.len());
                    bytes[block.clone()].fill(Byte::FreedBy(user));
                    ranges.give_back(block, vec![user]);
                    continue;
                }
                let align = 1 << log2_align;
                let is_ready = |range: Range<usize>| bytes[range].iter().all(Byte::is_ready);
                let block = ranges.find(size, align, |users| users[0] % 2 == 0).unwrap();
                prop_assert!(is_ready(block.clone()) && block.start.is_multiple_of(align));
                let lowest = (0..).step_by(align).find(|&at| is_ready(at..at + size)).unwrap();
                prop_assert!(block.end <= ranges.end || block.start == lowest);

                let mut users = Vec::from_iter(bytes[block.clone()].iter().filter_map(Byte::user));
                users.sort_by(|a, b| b.cmp(a));
                users.dedup();
                prop_assert_eq!(ranges.take(&block), users);
                bytes[block.clone()].fill(Byte::Live);
                live.push(block);
            }
        }
    }
}
