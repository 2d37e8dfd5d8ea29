//! Vector clocks over all threads of a grid.
//!
//! A grid can have millions of threads, so a clock is an immutable tree whose nodes are shared with
//! the clocks that it was made from. A node stands for an aligned group of threads: one thread, a
//! warp, a block, 32 blocks, and so on.

use std::sync::Arc;

/// The number of a block in its grid, shifted left by [`BLOCK_BITS`], plus the number of a thread
/// in that block.
pub(in crate::ptx) type ThreadId = u64;

/// A launch's logical time. Accesses have times from 1 on.
pub(in crate::ptx) type Time = u32;

/// A group of `1 << WARP_BITS` threads is a warp. Each level of the tree adds as many bits.
pub(super) const WARP_BITS: u32 = 5;
/// A group of `1 << BLOCK_BITS` threads is a block.
pub(in crate::ptx) const BLOCK_BITS: u32 = 10;

/// A set of accesses, which has those of each thread up to some time.
#[derive(Clone, Default)]
pub(in crate::ptx) struct Clock(Option<Arc<Node>>);

struct Node {
    /// The group has `1 << bits` threads. The root's group starts at thread 0.
    bits: u32,
    /// The time up to which the set has the accesses of all threads of the group.
    floor: Time,
    /// The latest time anywhere in the node.
    latest: Time,
    /// The parts of the group that have later times than `floor`, sorted by their numbers.
    children: Vec<(u8, Arc<Node>)>,
}

impl Node {
    fn new(bits: u32, floor: Time, children: Vec<(u8, Arc<Self>)>) -> Arc<Self> {
        let latest = children.iter().map(|(_, child)| child.latest).fold(floor, Time::max);
        Arc::new(Self { bits, floor, latest, children })
    }

    /// Makes the node's parent, for a node whose group includes `thread`.
    fn into_parent(self: Arc<Self>, thread: ThreadId) -> Arc<Self> {
        Self::new(self.bits + WARP_BITS, 0, vec![(child_number(thread, self.bits), self)])
    }

    /// Returns the union of two nodes for the same group. If that equals one of them, it is shared.
    fn join(a: &Arc<Self>, b: &Arc<Self>) -> Arc<Self> {
        if Arc::ptr_eq(a, b) || b.latest <= a.floor {
            return a.clone();
        }
        if a.latest <= b.floor {
            return b.clone();
        }
        let floor = a.floor.max(b.floor);
        let mut children = a.children.clone();
        for (number, child) in &b.children {
            match children.binary_search_by_key(number, |&(number, _)| number) {
                Ok(index) => children[index].1 = Self::join(child, &children[index].1),
                Err(index) => children.insert(index, (*number, child.clone())),
            }
        }
        children.retain(|(_, child)| child.latest > floor);
        let is_unchanged = |node: &&Arc<Self>| {
            let mut pairs = node.children.iter().zip(&children);
            (node.floor, node.children.len()) == (floor, children.len())
                && pairs.all(|(old, new)| old.0 == new.0 && Arc::ptr_eq(&old.1, &new.1))
        };
        let unchanged = [b, a].into_iter().find(is_unchanged).cloned();
        unchanged.unwrap_or_else(|| Self::new(a.bits, floor, children))
    }
}

/// The number, within its parent, of the group of `1 << bits` threads that includes `thread`.
fn child_number(thread: ThreadId, bits: u32) -> u8 {
    (thread.unbounded_shr(bits) % (1 << WARP_BITS)) as u8
}

impl Clock {
    /// The accesses up to `time` of the group of `1 << bits` threads that includes `thread`.
    pub(super) fn of_group(thread: ThreadId, bits: u32, time: Time) -> Self {
        if time == 0 { Self(None) } else { Self::rooted(Node::new(bits, time, Vec::new()), thread) }
    }

    /// The accesses of each lane of the warp that includes `thread`, up to that lane's time.
    pub(super) fn of_lanes(thread: ThreadId, times: &[Time; 1 << WARP_BITS]) -> Self {
        let floor = times.iter().copied().min().unwrap_or(0);
        let mut children = Vec::<(u8, Arc<Node>)>::new();
        for (&time, lane) in times.iter().zip(0..).filter(|&(&time, _)| time > floor) {
            let same =
                children.last().map(|(_, leaf)| leaf).filter(|leaf| leaf.floor == time).cloned();
            children.push((lane, same.unwrap_or_else(|| Node::new(0, time, Vec::new()))));
        }
        Self::rooted(Node::new(WARP_BITS, floor, children), thread)
    }

    fn rooted(mut node: Arc<Node>, thread: ThreadId) -> Self {
        while thread.unbounded_shr(node.bits) != 0 {
            node = node.into_parent(thread);
        }
        Self(Some(node))
    }

    pub(in crate::ptx) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the set has the accesses at `time` of the whole group of `1 << bits` threads that
    /// includes `thread`.
    #[inline]
    pub(in crate::ptx) fn covers(&self, thread: ThreadId, bits: u32, time: Time) -> bool {
        let mut next = self.0.as_ref().filter(|root| thread.unbounded_shr(root.bits) == 0);
        while let Some(node) = next.filter(|node| node.bits >= bits && node.latest >= time) {
            if node.floor >= time {
                return true;
            }
            let number = child_number(thread, node.bits - WARP_BITS);
            let index = node.children.binary_search_by_key(&number, |&(number, _)| number);
            next = index.ok().map(|index| &node.children[index].1);
        }
        false
    }

    /// Adds the accesses of `other`.
    #[inline]
    pub(in crate::ptx) fn join(&mut self, other: &Self) {
        let Some(mut theirs) = other.0.clone() else { return };
        let Some(mut ours) = self.0.take() else { return self.0 = Some(theirs) };
        while ours.bits < theirs.bits {
            ours = ours.into_parent(0);
        }
        while theirs.bits < ours.bits {
            theirs = theirs.into_parent(0);
        }
        self.0 = Some(Node::join(&ours, &theirs));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn thread() -> impl Strategy<Value = ThreadId> {
        let block = prop::sample::select(&[0, 1, 31, 32, 1 << 40][..]);
        (block, 0..3u64, 0..3u64).prop_map(|(block, warp, lane)| block << 10 | warp << 5 | lane)
    }

    proptest! {
        #[test]
        fn a_union_covers_exactly_what_its_parts_do(
            groups in prop::collection::vec((thread(), 0..3u32, 1..6u32), 0..20),
            threads in prop::collection::vec(thread(), 20),
        ) {
            let mut halves = [Clock::default(), Clock::default()];
            for (index, &(thread, level, time)) in groups.iter().enumerate() {
                halves[index % 2].join(&Clock::of_group(thread, level * WARP_BITS, time));
            }
            let [mut clock, other] = halves;
            clock.join(&other);
            for (thread, time) in threads.into_iter().zip((1..6).cycle()) {
                let expected = groups.iter().any(|&(member, level, until)| {
                    (member ^ thread) >> (level * WARP_BITS) == 0 && time <= until
                });
                prop_assert_eq!(clock.covers(thread, 0, time), expected);
            }
        }
    }
}
