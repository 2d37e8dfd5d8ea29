//! The rule by which a graph's nodes are ordered: a reader follows the last writer, and a writer
//! follows the last writer and every reader since. Captures and explicit graphs both use it.

use std::collections::BTreeSet;

use cuda_driver::ext::uses::{Access, Use};
use rustc_hash::FxHashMap;

use super::set::Uses;

/// The nodes that read and write one allocation. A later node has a higher number.
#[derive(Clone, Default)]
pub(crate) struct Accesses {
    readers: BTreeSet<usize>,
    writers: BTreeSet<usize>,
}

impl Accesses {
    pub(crate) fn add(&mut self, node: usize, access: Access) {
        match access {
            Access::Read => self.readers.insert(node),
            Access::Write => self.writers.insert(node),
        };
    }

    /// The strongest access so far, or `Read` if there has been none.
    pub(crate) fn strongest(&self) -> Access {
        if self.writers.is_empty() { Access::Read } else { Access::Write }
    }

    /// Appends to `conflicts` the nodes that a new node with `access` has to follow.
    ///
    /// Each node from `ordered_from` on is known to follow the earlier ones that it conflicts with.
    /// If the last writer is such a node, the nodes before it are left out.
    pub(crate) fn find_conflicts(
        &self,
        access: Access,
        ordered_from: usize,
        conflicts: &mut Vec<usize>,
    ) {
        let last_writer = self.writers.last().filter(|&&last| last >= ordered_from);
        let first = last_writer.copied().unwrap_or(0);
        conflicts.extend(self.writers.range(first..));
        if access == Access::Write {
            conflicts.extend(self.readers.range(first..));
        }
    }
}

/// Sorts `nodes` with the latest first, and removes duplicates. Following the latest first often
/// makes edges to the earlier ones unnecessary.
pub(crate) fn sort_latest_first(nodes: &mut Vec<usize>) {
    nodes.sort_unstable_by(|a, b| b.cmp(a));
    nodes.dedup();
}

/// The [`Accesses`] of every allocation that an editable graph uses. Adding or removing a node
/// takes time only for that node's own uses.
#[derive(Clone, Default)]
pub(crate) struct AccessIndex {
    /// Keyed by the identity of the allocation. All blocks of an arena count as the arena's memory.
    by_memory: FxHashMap<usize, Accesses>,
    /// See [`Accesses::find_conflicts`].
    ordered_from: usize,
}

impl AccessIndex {
    pub(crate) fn add(&mut self, node: usize, uses: &Uses) {
        for used in uses.iter() {
            self.by_memory.entry(key(used)).or_default().add(node, used.access);
        }
    }

    pub(crate) fn remove(&mut self, node: usize, uses: &Uses) {
        for memory in uses.iter().map(key) {
            let Some(accesses) = self.by_memory.get_mut(&memory) else { continue };
            accesses.readers.remove(&node);
            accesses.writers.remove(&node);
            if accesses.readers.is_empty() && accesses.writers.is_empty() {
                self.by_memory.remove(&memory);
            }
        }
    }

    /// Notes that the nodes before `next_index` may no longer follow all that they conflict with.
    pub(crate) fn forget_order(&mut self, next_index: usize) {
        self.ordered_from = next_index;
    }

    /// The nodes that a new node with `uses` has to follow, the latest first.
    pub(crate) fn conflicts(&self, uses: &Uses) -> Vec<usize> {
        let mut conflicts = Vec::new();
        for used in uses.iter() {
            if let Some(accesses) = self.by_memory.get(&key(used)) {
                accesses.find_conflicts(used.access, self.ordered_from, &mut conflicts);
            }
        }
        sort_latest_first(&mut conflicts);
        conflicts
    }
}

fn key(used: Use) -> usize {
    used.memory.whole().identity()
}
