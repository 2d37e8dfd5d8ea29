//! Where an arena's blocks lie: best fit from offset 0, with no upper end.
//!
//! The pool's heaps do not serve here, since which free ranges a stream may take, and so which of
//! them count as one, differs from stream to stream.

use std::ops::Range;

#[derive(Default)]
pub(super) struct Ranges {
    /// By ascending offset.
    free: Vec<Free>,
    /// Nothing from here on has been handed out.
    end: usize,
}

struct Free {
    range: Range<usize>,
    /// The operations of the open capture that its next owner has to follow.
    users: Vec<usize>,
}

impl Ranges {
    /// The best place for `size` bytes among ranges whose users `is_ready` accepts. It reaches past
    /// all that has been handed out only if it must. None if it would overflow.
    pub(super) fn find(
        &self,
        size: usize,
        align: usize,
        is_ready: impl Fn(&[usize]) -> bool,
    ) -> Option<Range<usize>> {
        let place = |start: usize| {
            let start = start.checked_next_multiple_of(align)?;
            Some(start..start.checked_add(size)?)
        };
        let ready = self.free.iter().filter(|free| free.users.is_empty() || is_ready(&free.users));
        let (mut best, mut run) = (None::<Range<usize>>, 0..0);
        for range in ready.map(|free| free.range.clone()).chain(Some(self.end..self.end)) {
            if range.start != run.end {
                let fits = place(run.start).is_some_and(|block| block.end <= run.end);
                if fits && best.as_ref().is_none_or(|best| run.len() < best.len()) {
                    best = Some(run.clone());
                }
                run.start = range.start;
            }
            run.end = range.end;
        }
        place(best.unwrap_or(run).start)
    }

    /// Hands out what [`find`](Self::find) gave, and returns the users of its bytes.
    pub(super) fn take(&mut self, block: &Range<usize>) -> Vec<usize> {
        if block.end > self.end {
            self.give_back(self.end..block.end, Vec::new());
            self.end = block.end;
        }
        let first = self.free.partition_point(|free| free.range.end <= block.start);
        let last = self.free.partition_point(|free| free.range.start < block.end) - 1;
        let (low, high) = (&self.free[first], &self.free[last]);
        let rest = [(low.range.start..block.start, low), (block.end..high.range.end, high)];
        let rest = rest.map(|(range, from)| {
            (!range.is_empty()).then(|| Free { range, users: from.users.clone() })
        });
        let taken = self.free.splice(first..=last, rest.into_iter().flatten());
        let mut users = Vec::from_iter(taken.flat_map(|free| free.users));
        users.sort_unstable_by(|a, b| b.cmp(a));
        users.dedup();
        users
    }

    pub(super) fn give_back(&mut self, mut range: Range<usize>, users: Vec<usize>) {
        let at = self.free.partition_point(|free| free.range.end <= range.start);
        if self
            .free
            .get(at)
            .is_some_and(|next| next.range.start == range.end && next.users == users)
        {
            range.end = self.free.remove(at).range.end;
        }
        match self.free[..at].last_mut() {
            Some(last) if last.range.end == range.start && last.users == users => {
                last.range.end = range.end
            }
            _ => self.free.insert(at, Free { range, users }),
        }
    }

    /// For a new capture, which follows all earlier ones.
    pub(super) fn forget_users(&mut self) {
        for free in std::mem::take(&mut self.free) {
            self.give_back(free.range, Vec::new());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Each byte is live, or has the user that freed it. Odd users are never ready.
        #[test]
        fn blocks_are_apart_inherit_their_users_and_lie_past_the_end_only_if_they_must(
            steps in prop::collection::vec((1..9usize, 0..3u32, 0..6usize, any::<bool>()), 1..80),
        ) {
            let (mut ranges, mut live) = (Ranges::default(), Vec::<Range<usize>>::new());
            let mut bytes = vec![Some(None::<usize>); 1024];
            for (size, shift, user, frees) in steps {
                if frees && !live.is_empty() {
                    let block = live.swap_remove(size % live.len());
                    bytes[block.clone()].fill(Some(Some(user)));
                    ranges.give_back(block, vec![user]);
                    continue;
                }
                let is_ready = |range: Range<usize>| {
                    let is_even = |user: Option<usize>| user.unwrap_or(0).is_multiple_of(2);
                    bytes[range].iter().all(|byte| byte.is_some_and(is_even))
                };
                let block = ranges.find(size, 1 << shift, |users| users[0] % 2 == 0).unwrap();
                prop_assert!(is_ready(block.clone()) && block.start.is_multiple_of(1 << shift));
                let lowest = (0..).step_by(1 << shift).find(|&at| is_ready(at..at + size)).unwrap();
                prop_assert!(block.end <= ranges.end || block.start == lowest);

                let users = bytes[block.clone()].iter().filter_map(|byte| (*byte)?);
                let mut users = Vec::from_iter(users);
                users.sort_by(|a, b| b.cmp(a));
                users.dedup();
                prop_assert_eq!(ranges.take(&block), users);
                bytes[block.clone()].fill(None);
                live.push(block);
            }
        }
    }
}
