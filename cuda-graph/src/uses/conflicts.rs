//! The rule by which a graph's nodes are ordered: a reader follows the last writer, and a writer
//! follows the last writer and every reader since. Disjoint uses count as readers among themselves,
//! and as writers for all others. Captures and explicit graphs both use the rule.

use std::collections::BTreeSet;

use cuda_driver::ext::uses::{Access, Use};
use rustc_hash::FxHashMap;

use super::set::Uses;

/// Appends to `conflicts` the nodes that a new node has to follow, in order to make `access` to an
/// allocation. `users` lists the nodes that make a given access to it, the latest first. A later
/// node has a higher number.
///
/// Each node from `ordered_from` on is known to follow the earlier ones that it conflicts with. If
/// the last writer is such a node, the nodes before it are left out.
pub(crate) fn find_conflicts<I: Iterator<Item = usize>>(
    users: impl Fn(Access) -> I,
    access: Access,
    ordered_from: usize,
    conflicts: &mut Vec<usize>,
) {
    let first = users(Access::Write).next().filter(|&last| last >= ordered_from).unwrap_or(0);
    for other in Access::ALL.into_iter().filter(|other| other.conflicts_with(access)) {
        conflicts.extend(users(other).take_while(|&node| node >= first));
    }
}

/// As [`find_conflicts`], for nodes of one stream that all follow what they conflict with. Disjoint
/// uses count as plain ones, because a stream orders those too.
#[inline]
pub(crate) fn find_conflicts_in_stream<I: Iterator<Item = usize>>(
    users: impl Fn(Access) -> I,
    access: Access,
    conflicts: &mut Vec<usize>,
) {
    let last_writer = users(Access::Write).next().max(users(Access::DisjointWrite).next());
    conflicts.extend(last_writer);
    if access.is_write() {
        for read in [Access::Read, Access::DisjointRead] {
            conflicts.extend(users(read).take_while(|&node| Some(node) > last_writer));
        }
    }
}

/// Sorts `nodes` with the latest first, and removes duplicates. Following the latest first often
/// makes edges to the earlier ones unnecessary.
pub(crate) fn sort_latest_first(nodes: &mut Vec<usize>) {
    nodes.sort_unstable_by(|a, b| b.cmp(a));
    nodes.dedup();
}

/// The nodes that use each allocation of an editable graph. Adding or removing a node takes time
/// only for that node's own uses.
#[derive(Clone, Default)]
pub(crate) struct AccessIndex {
    /// The nodes that make each access, keyed by the identity of the allocation. A block of an
    /// arena counts as its whole.
    by_memory: FxHashMap<usize, [BTreeSet<usize>; Access::ALL.len()]>,
    /// See [`find_conflicts`].
    ordered_from: usize,
}

impl AccessIndex {
    pub(crate) fn add(&mut self, node: usize, uses: &Uses) {
        for used in uses.iter() {
            self.by_memory.entry(key(used)).or_default()[used.access as usize].insert(node);
        }
    }

    pub(crate) fn remove(&mut self, node: usize, uses: &Uses) {
        for memory in uses.iter().map(key) {
            let Some(accesses) = self.by_memory.get_mut(&memory) else { continue };
            for nodes in accesses.iter_mut() {
                nodes.remove(&node);
            }
            if accesses.iter().all(BTreeSet::is_empty) {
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
                let users = |access: Access| accesses[access as usize].iter().rev().copied();
                find_conflicts(users, used.access, self.ordered_from, &mut conflicts);
            }
        }
        sort_latest_first(&mut conflicts);
        conflicts
    }
}

fn key(used: Use) -> usize {
    used.memory.whole().identity()
}
