//! The rule by which a graph's nodes are ordered: a reader follows the last writer, and a writer
//! follows the last writer and every reader since. Disjoint uses count as readers among themselves,
//! and as writers for all others. Captures and explicit graphs both use the rule.

use std::collections::BTreeSet;

use cuda_driver::ext::uses::{Access, Use};
use rustc_hash::FxHashMap;

use super::set::Uses;

/// The nodes that read and write one allocation. A later node has a higher number.
#[derive(Clone, Default)]
pub(crate) struct Accesses {
    /// Indexed by the nodes' access.
    nodes: [BTreeSet<usize>; Access::ALL.len()],
}

impl Accesses {
    pub(crate) fn add(&mut self, node: usize, access: Access) {
        self.nodes[access as usize].insert(node);
    }

    fn with(&self, access: Access) -> &BTreeSet<usize> {
        &self.nodes[access as usize]
    }

    /// Whether some node is a plain writer, which follows all nodes before it.
    pub(crate) fn has_writer(&self) -> bool {
        !self.with(Access::Write).is_empty()
    }

    /// The access of all nodes together, or `Read` if there is none.
    pub(crate) fn combined(&self) -> Access {
        let made = Access::ALL.into_iter().filter(|&access| !self.with(access).is_empty());
        made.reduce(Access::combined).unwrap_or(Access::Read)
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
        let last_writer = self.with(Access::Write).last().filter(|&&last| last >= ordered_from);
        let first = last_writer.copied().unwrap_or(0);
        for other in Access::ALL.into_iter().filter(|other| other.conflicts_with(access)) {
            conflicts.extend(self.with(other).range(first..));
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
            for nodes in &mut accesses.nodes {
                nodes.remove(&node);
            }
            if accesses.nodes.iter().all(BTreeSet::is_empty) {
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
