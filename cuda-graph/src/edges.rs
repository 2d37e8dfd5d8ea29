//! A graph's edges: those that it is given, and those that its nodes' memory asks for.

use std::iter;

use cuda_driver::ext::{self, Uses};
use cuda_sys::driver as sys;
use rustc_hash::FxHashMap;

use crate::table::Table;
use crate::{Node, Result, invalid};

/// For each allocation, the nodes that a new one may have to follow.
#[derive(Default)]
pub(crate) struct Users(FxHashMap<usize, [Vec<usize>; 2]>);

const READERS: usize = 0;
const WRITERS: usize = 1;

impl Users {
    fn note(&mut self, node: usize, uses: &Uses) {
        for (memory, writes) in uses.accesses() {
            self.0.entry(memory).or_default()[usize::from(writes)].push(node);
        }
    }

    /// Notes a node that follows all that conflicts with it.
    pub(crate) fn note_latest(&mut self, node: usize, uses: &Uses) {
        uses.accesses()
            .filter(|&(_, writes)| writes)
            .for_each(|(memory, _)| _ = self.0.remove(&memory));
        self.note(node, uses);
    }

    /// The latest first.
    fn conflicts(&self, uses: &Uses) -> Vec<usize> {
        let known =
            uses.accesses().filter_map(|(memory, writes)| Some((self.0.get(&memory)?, writes)));
        let lists =
            known.flat_map(|(lists, writes)| &lists[if writes { READERS } else { WRITERS }..]);
        let mut nodes = Vec::from_iter(lists.flatten().copied());
        nodes.sort_unstable_by(|a, b| b.cmp(a));
        nodes.dedup();
        nodes
    }
}

pub(crate) fn data(is_programmatic: bool) -> sys::CUgraphEdgeData {
    let mut data = sys::CUgraphEdgeData::default();
    if is_programmatic {
        data.from_port = sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8;
        data.type_ = sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0 as u8;
    }
    data
}

impl Table {
    /// The nodes that a new one in the open body follows directly: `after`, and what else it must
    /// for `uses`. Where that is outside the body, the conditional is made to follow it.
    pub(crate) fn predecessors(&mut self, after: &[Node], uses: &Uses) -> Result<Vec<usize>> {
        let mut direct = Vec::new();
        for &node in after {
            let index = self.index(node)?;
            if self.entry(index).body != self.open {
                return Err(invalid(format!(
                    "no edge can enter or leave the body of a conditional, as one from {node:?} \
                     would"
                )));
            }
            if !direct.contains(&index) {
                direct.push(index);
            }
        }

        let users = self.users.take().unwrap_or_else(|| {
            let mut users = Users::default();
            self.live().for_each(|(index, entry)| users.note(index, &entry.uses));
            users
        });
        let mut conflicts = users.conflicts(uses);
        self.users = Some(users);
        conflicts.retain(|conflict| !direct.contains(conflict));
        if conflicts.is_empty() {
            return Ok(direct);
        }

        let mut is_followed = vec![false; self.entries.len()];
        direct.iter().for_each(|&index| self.mark_with_ancestors(index, &mut is_followed));
        for conflict in conflicts {
            match self.beside_open(conflict) {
                Some((rival, None)) if !is_followed[rival] => {
                    self.mark_with_ancestors(rival, &mut is_followed);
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

    fn mark_with_ancestors(&self, index: usize, marks: &mut [bool]) {
        let mut left = vec![index];
        while let Some(index) = left.pop() {
            if !std::mem::replace(&mut marks[index], true) {
                left.extend(self.entry(index).after.iter().map(|&(before, _)| before));
            }
        }
    }

    fn leads_to(&self, from: usize, to: usize) -> bool {
        let mut marks = vec![false; self.entries.len()];
        self.mark_with_ancestors(to, &mut marks);
        marks[from]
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
        if second.after.iter().any(|&(before, _)| before == from) {
            return Ok(());
        }
        if self.leads_to(to, from) {
            return Err(refusal("make a cycle"));
        }
        let (graph, data) = (self.graph_of(first.body), data(false));
        // SAFETY: both nodes are of that graph.
        let add = || unsafe {
            sys::cuGraphAddDependencies_v2(graph, &first.raw.get(), &second.raw.get(), &data, 1)
        };
        ext::enter(&self.device, add).map(|()| self.entry_mut(to).after.push((from, data)))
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
        ext::enter(&self.device, remove)?;
        self.entry_mut(to).after.remove(at);
        self.users = None;
        Ok(())
    }
}
