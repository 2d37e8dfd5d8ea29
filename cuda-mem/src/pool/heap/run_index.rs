//! The data of the directory's index of runs. `runs.rs` updates and searches it.
//!
//! A run that is a single free node can be found in its heap's bins, so only the other runs are
//! indexed. The index is updated on demand, in time proportional to what has changed. Allocating
//! and freeing within a heap therefore pay almost nothing for it.

use std::mem;

use super::node::NodeId;
use super::sorted_set::SortedSet;

#[derive(Default)]
pub(super) struct RunIndex {
    /// The runs that have several nodes or a pending free.
    pub(super) runs: SortedSet,
    /// By heap and node: the key of the node's run. It is valid only while the node `is_indexed`.
    pub(super) keys: Vec<Vec<u128>>,
    /// By heap: the size of the largest free node.
    pub(super) largest_free: Vec<u64>,
    /// The heaps for which `largest_free` and `runs` may both be out of date.
    pub(super) stale_largest: HeapSet,
    /// The heaps for which `runs` may be out of date, although `largest_free` has been updated.
    pub(super) stale_runs: HeapSet,
    /// The nodes whose runs an update has yet to index. It is kept to save an allocation.
    pub(super) to_index: Vec<NodeId>,
}

impl RunIndex {
    pub(super) fn add_heap(&mut self) {
        self.keys.push(Vec::new());
        self.largest_free.push(0);
        self.stale_largest.add_heap();
        self.stale_runs.add_heap();
    }

    /// Notes that a heap may have changed.
    #[inline]
    pub(super) fn mark_stale(&mut self, heap: u32) {
        self.stale_largest.insert(heap);
    }
}

/// A set of heap indices. Inserting never allocates.
#[derive(Default)]
pub(super) struct HeapSet {
    members: Vec<u32>,
    is_member: Vec<bool>,
}

impl HeapSet {
    fn add_heap(&mut self) {
        self.is_member.push(false);
        self.members.reserve(self.is_member.len());
    }

    #[inline]
    pub(super) fn insert(&mut self, heap: u32) {
        if !mem::replace(&mut self.is_member[heap as usize], true) {
            self.members.push(heap);
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<u32> {
        let heap = self.members.pop()?;
        self.is_member[heap as usize] = false;
        Some(heap)
    }
}
