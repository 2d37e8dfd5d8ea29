//! A graph's edges: those that it is given, and those that its nodes' memory asks for.

use std::collections::VecDeque;
use std::iter;

use cuda_driver::ext;
use cuda_driver::ext::base::invalid;
use cuda_sys::Result;
use cuda_sys::driver as sys;
use rustc_hash::FxHashSet;

use super::node::Node;
use super::table::Table;
use crate::raw;
use crate::uses::Uses;

/// How many nodes a search for indirect edges visits, besides a few for each node that it looks for.
/// Missing one only costs an edge that was not needed.
const SEARCH_BUDGET: usize = 256;
const BUDGET_FOR_EACH_CONFLICT: usize = 8;

impl Table {
    /// The nodes that a new one in the open body follows directly: `after`, and what else it must
    /// for `uses`. Where that is outside the body, the conditional is made to follow it.
    pub(crate) fn predecessors(&mut self, after: &[Node], uses: &Uses) -> Result<Vec<usize>> {
        let (mut direct, mut given) = (Vec::new(), FxHashSet::default());
        for &node in after {
            let index = self.index(node)?;
            if self.entry(index).body != self.open {
                return Err(invalid(format!(
                    "no edge can enter or leave the body of a conditional, as one from {node:?} \
                     would"
                )));
            }
            if given.insert(index) {
                direct.push(index);
            }
        }

        let mut conflicts = self.users.conflicts(uses);
        conflicts.retain(|conflict| !given.contains(conflict));
        if conflicts.is_empty() {
            return Ok(direct);
        }

        let mut followed = FxHashSet::default();
        let budget = SEARCH_BUDGET + BUDGET_FOR_EACH_CONFLICT * (conflicts.len() + direct.len());
        direct.iter().for_each(|&index| self.add_with_ancestors(index, &mut followed, budget));
        for conflict in conflicts {
            match self.beside_open(conflict) {
                Some((rival, None)) if !followed.contains(&rival) => {
                    self.add_with_ancestors(rival, &mut followed, budget);
                    direct.push(rival);
                }
                Some((rival, Some(own))) if !self.leads_to(rival, own) => {
                    self.add_edge(rival, own)?;
                }
                _ => {}
            }
        }
        Ok(direct)
    }

    /// The node itself, and the conditionals that it is in, from the inside out.
    fn outwards(&self, index: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(index), |&inner| Some(self.entry(inner).body?.0))
    }

    /// What stands for `index` in the innermost body that it shares with a new node, and what
    /// stands for the new node there unless that is itself.
    fn beside_open(&self, index: usize) -> Option<(usize, Option<usize>)> {
        let conditionals =
            self.open.into_iter().flat_map(|(conditional, _)| self.outwards(conditional));
        let mut own = iter::once((self.open, None))
            .chain(conditionals.map(|c| (self.entry(c).body, Some(c))));
        own.find_map(|(body, own)| {
            Some((self.outwards(index).find(|&rival| self.entry(rival).body == body)?, own))
        })
    }

    /// Adds `index` to `found`, and then its ancestors, the nearest first, while that has fewer than
    /// `budget` nodes.
    fn add_with_ancestors(&self, index: usize, found: &mut FxHashSet<usize>, budget: usize) {
        found.insert(index);
        let mut left = VecDeque::from([index]);
        while let Some(index) = left.pop_front() {
            for &(before, _) in &self.entry(index).after {
                if found.len() >= budget {
                    return;
                }
                if found.insert(before) {
                    left.push_back(before);
                }
            }
        }
    }

    fn leads_to(&self, from: usize, to: usize) -> bool {
        let (mut left, mut seen) = (vec![from], FxHashSet::default());
        while let Some(index) = left.pop() {
            if index == to {
                return true;
            }
            left.extend(self.entry(index).followers.iter().filter(|&&next| seen.insert(next)));
        }
        false
    }

    /// Notes an edge that the driver's graph has.
    pub(crate) fn note_edge(&mut self, from: usize, to: usize, data: sys::CUgraphEdgeData) {
        self.entry_mut(to).after.push((from, data));
        self.entry_mut(from).followers.insert(to);
    }

    /// Does nothing if there is such an edge.
    pub(crate) fn add_edge(&mut self, from: usize, to: usize) -> Result<()> {
        let (first, second) = (self.entry(from), self.entry(to));
        let refusal = |why| {
            invalid(format!(
                "an edge from {:?} to {:?} would {why}",
                self.node(from),
                self.node(to)
            ))
        };
        if first.body != second.body {
            return Err(refusal("enter or leave the body of a conditional"));
        }
        if first.followers.contains(&to) {
            return Ok(());
        }
        if self.leads_to(to, from) {
            return Err(refusal("make a cycle"));
        }
        let (graph, data) = (self.graph_of(first.body), raw::edge_data(false));
        // SAFETY: both nodes are of that graph.
        let add = || unsafe {
            sys::cuGraphAddDependencies_v2(graph, &first.raw.get(), &second.raw.get(), &data, 1)
        };
        ext::device::enter(&self.device, add).map(|()| self.note_edge(from, to, data))
    }

    /// # Safety
    ///
    /// As [`Graph::remove_edge`](crate::Graph::remove_edge).
    pub(crate) unsafe fn remove_edge(&mut self, from: usize, to: usize) -> Result<()> {
        let (first, second) = (self.entry(from), self.entry(to));
        let Some(at) = second.after.iter().position(|&(before, _)| before == from) else {
            return Err(invalid(format!(
                "there is no edge from {:?} to {:?}",
                self.node(from),
                self.node(to)
            )));
        };
        let (graph, data) = (self.graph_of(first.body), second.after[at].1);
        // SAFETY: the edge is in that graph, and the caller vouches for the graph without it.
        let remove = || unsafe {
            sys::cuGraphRemoveDependencies_v2(graph, &first.raw.get(), &second.raw.get(), &data, 1)
        };
        ext::device::enter(&self.device, remove)?;
        self.entry_mut(to).after.remove(at);
        self.entry_mut(from).followers.remove(&to);
        self.users.forget_order(self.next_index);
        Ok(())
    }
}
