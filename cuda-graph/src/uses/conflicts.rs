//! The rule by which a graph's nodes are ordered: a reader follows the last writer, and a writer
//! follows the last writer and every reader since. Disjoint uses count as readers among themselves,
//! and as writers for all others. Captures and explicit graphs both use the rule.

use cuda_driver::ext::uses::{Access, Use};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::set::Uses;

/// Some nodes in ascending order. A step makes several such lists for each buffer, and most are so
/// short that they need no allocation.
type Nodes = SmallVec<[usize; 2]>;

/// The nodes that read and write one allocation. A later node has a higher number.
#[derive(Clone, Default)]
pub(crate) struct Accesses {
    /// Indexed by the nodes' access.
    nodes: [Nodes; Access::ALL.len()],
}

impl Accesses {
    #[inline]
    pub(crate) fn add(&mut self, node: usize, access: Access) {
        let nodes = &mut self.nodes[access as usize];
        if nodes.last().is_none_or(|&last| last < node) {
            nodes.push(node);
        } else if let Err(position) = nodes.binary_search(&node) {
            nodes.insert(position, node);
        }
    }

    #[inline]
    fn with(&self, access: Access) -> &[usize] {
        &self.nodes[access as usize]
    }

    /// The nodes from `first` on that make `access`.
    #[inline]
    fn since(&self, access: Access, first: usize) -> &[usize] {
        let nodes = self.with(access);
        &nodes[nodes.partition_point(|&node| node < first)..]
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.iter().all(Nodes::is_empty)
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
            conflicts.extend(self.since(other, first));
        }
    }

    /// As [`find_conflicts`](Self::find_conflicts), for nodes of one stream that all follow what
    /// they conflict with. Disjoint uses count as plain ones, because a stream orders those too.
    #[inline]
    pub(crate) fn find_conflicts_in_stream(&self, access: Access, conflicts: &mut Vec<usize>) {
        let writers = [Access::Write, Access::DisjointWrite];
        let last_writer = writers.into_iter().filter_map(|it| self.with(it).last()).max();
        conflicts.extend(last_writer);
        if access.is_write() {
            let first = last_writer.copied().unwrap_or(0);
            conflicts.extend(self.since(Access::Read, first));
            conflicts.extend(self.since(Access::DisjointRead, first));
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
    /// Keyed by the identity of the allocation. A block of an arena counts as its whole.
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
                if let Ok(position) = nodes.binary_search(&node) {
                    nodes.remove(position);
                }
            }
            if accesses.is_empty() {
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
