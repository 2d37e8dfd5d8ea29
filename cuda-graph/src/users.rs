//! Which nodes of a graph use which memory, so that a new node can follow those that it conflicts
//! with. Adding or removing a node takes time only for that node's own uses.

use std::collections::BTreeSet;

use cuda_driver::ext::Uses;
use rustc_hash::FxHashMap;

/// For each allocation, the indices of the nodes that use it.
#[derive(Clone, Default)]
pub(crate) struct Users {
    by_memory: FxHashMap<usize, Nodes>,
    /// A node from this index on is known to follow all earlier nodes that it conflicts with.
    ordered_from: usize,
}

#[derive(Clone, Default)]
struct Nodes {
    readers: BTreeSet<usize>,
    writers: BTreeSet<usize>,
}

impl Users {
    pub(crate) fn add(&mut self, node: usize, uses: &Uses) {
        for (memory, writes) in uses.accesses() {
            let nodes = self.by_memory.entry(memory).or_default();
            if writes { &mut nodes.writers } else { &mut nodes.readers }.insert(node);
        }
    }

    pub(crate) fn remove(&mut self, node: usize, uses: &Uses) {
        for (memory, _) in uses.accesses() {
            let Some(nodes) = self.by_memory.get_mut(&memory) else { continue };
            nodes.readers.remove(&node);
            nodes.writers.remove(&node);
            if nodes.readers.is_empty() && nodes.writers.is_empty() {
                self.by_memory.remove(&memory);
            }
        }
    }

    /// Notes that the nodes before `next_index` may no longer follow all that they conflict with.
    pub(crate) fn forget_order(&mut self, next_index: usize) {
        self.ordered_from = next_index;
    }

    /// The nodes that a new one with `uses` has to follow, the latest first. It leaves out those
    /// that a later writer is known to follow.
    pub(crate) fn conflicts(&self, uses: &Uses) -> Vec<usize> {
        let mut conflicts = Vec::new();
        for (memory, writes) in uses.accesses() {
            let Some(nodes) = self.by_memory.get(&memory) else { continue };
            let last_write = nodes.writers.last().filter(|&&last| last >= self.ordered_from);
            let first = last_write.copied().unwrap_or(0);
            conflicts.extend(nodes.writers.range(first..));
            if writes {
                conflicts.extend(nodes.readers.range(first..));
            }
        }
        conflicts.sort_unstable_by(|a: &usize, b| b.cmp(a));
        conflicts.dedup();
        conflicts
    }
}
