//! A graph of the driver's, and what the driver does not know about each of its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_driver::ext::base::{Handle, invalid, retry_once};
use cuda_driver::ext::nodes::LaunchOptions;
use cuda_driver::{Device, ext};
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type, CUlaunchAttributeID as Id};

use super::node::Node;
use super::task::Task;
use crate::raw::{self, Bodies, RawGraph, noun};
use crate::uses::{AccessIndex, Uses};

/// A graph's executables share it, since the driver names their nodes by the graph's. Its lock is
/// what keeps two threads from using the driver's graph together.
pub(crate) struct Table {
    pub(crate) device: Device,
    pub(crate) id: u64,
    /// The id of the graph that it is a clone of, and how many indices that had given out.
    pub(crate) original: Option<(u64, usize)>,
    pub(crate) raw: RawGraph,
    /// By the nodes' indices, which are not given out again.
    pub(crate) entries: BTreeMap<usize, Entry>,
    pub(crate) next_index: usize,
    /// What belongs to no one node.
    pub(crate) loose: Uses,
    /// An index of the entries' uses.
    pub(crate) users: AccessIndex,
    /// Whether a failed edit could not be undone, so that the graph must not run.
    pub(crate) is_spoiled: bool,
    /// The body that new nodes go into.
    pub(crate) open: Option<Body>,
}

/// A conditional's index, and which of its bodies.
pub(crate) type Body = (usize, usize);

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) raw: Handle<sys::CUgraphNode>,
    pub(crate) type_: Type,
    pub(crate) body: Option<Body>,
    /// The nodes that it directly follows.
    pub(crate) after: Vec<(usize, sys::CUgraphEdgeData)>,
    /// The nodes that directly follow it.
    pub(crate) followers: BTreeSet<usize>,
    pub(crate) uses: Uses,
    pub(crate) options: LaunchOptions,
    /// For a conditional.
    pub(crate) bodies: Option<Bodies>,
}

impl Entry {
    pub(crate) fn new(raw: sys::CUgraphNode, type_: Type, body: Option<Body>) -> Self {
        let (after, followers, uses, options, bodies) = Default::default();
        Self { raw: Handle::new(raw), type_, body, after, followers, uses, options, bodies }
    }

    /// Fails unless the node can be changed to do `task`.
    pub(crate) fn check_change(&self, device: &Device, task: &Task) -> Result<()> {
        if task.type_() != self.type_ {
            let (old, new) = (noun(self.type_), noun(task.type_()));
            return Err(invalid(format!("a node cannot be changed from `{old}` to `{new}`")));
        }
        if task.options() != self.options {
            return Err(invalid(
                "a node's launch options cannot be changed, but for its shared memory",
            ));
        }
        task.check(device, self.body.is_some())
    }
}

impl Table {
    pub(crate) fn new(device: &Device, raw: RawGraph) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (original, entries, loose, users, is_spoiled, open) = Default::default();
        Self {
            device: device.clone(),
            id: NEXT.fetch_add(1, Relaxed),
            original,
            raw,
            entries,
            next_index: 0,
            loose,
            users,
            is_spoiled,
            open,
        }
    }

    pub(crate) fn node(&self, index: usize) -> Node {
        Node { graph: self.id, index }
    }

    pub(crate) fn index(&self, node: Node) -> Result<usize> {
        if node.graph != self.id {
            return Err(invalid(format!("{node:?} is a node of another graph")));
        }
        if !self.entries.contains_key(&node.index) {
            return Err(invalid(format!("{node:?} has been removed")));
        }
        Ok(node.index)
    }

    pub(crate) fn entry(&self, index: usize) -> &Entry {
        self.entries.get(&index).expect("only live nodes are referred to")
    }

    pub(crate) fn entry_mut(&mut self, index: usize) -> &mut Entry {
        self.entries.get_mut(&index).expect("only live nodes are referred to")
    }

    /// Gives `entry` the next index.
    pub(crate) fn insert(&mut self, entry: Entry) -> usize {
        self.entries.insert(self.next_index, entry);
        self.next_index += 1;
        self.next_index - 1
    }

    pub(crate) fn live(&self) -> impl DoubleEndedIterator<Item = (usize, &Entry)> {
        self.entries.iter().map(|(&index, entry)| (index, entry))
    }

    /// The nodes that are directly in `body`, or else in none.
    pub(crate) fn within(&self, body: Option<Body>) -> impl Iterator<Item = usize> {
        self.live().filter(move |(_, entry)| entry.body == body).map(|(index, _)| index)
    }

    /// The nodes of the open body that no other follows.
    pub(crate) fn ends(&self) -> Vec<Node> {
        let ends = self.within(self.open).filter(|&index| self.entry(index).followers.is_empty());
        ends.map(|index| self.node(index)).collect()
    }

    /// The driver's graph that has the nodes of `body`.
    pub(crate) fn graph_of(&self, body: Option<Body>) -> sys::CUgraph {
        let bodies =
            body.and_then(|(index, branch)| Some((self.entry(index).bodies.as_ref()?, branch)));
        bodies.map_or(self.raw.get(), |(bodies, branch)| bodies.graphs[branch].get())
    }

    pub(crate) fn uses(&self) -> Uses {
        Uses::union(self.live().map(|(_, entry)| &entry.uses).chain([&self.loose]))
    }

    pub(crate) fn has_priorities(&self) -> bool {
        self.live().any(|(_, entry)| entry.options.priority.is_some())
    }

    /// Adds a node to the open body, after `after` and what conflicts with `uses`. Its entry has no
    /// uses yet, since none may be dropped under the lock.
    ///
    /// # Safety
    ///
    /// `params` must be as `cuGraphAddNode` requires, and the caller keep alive what they refer to.
    pub(crate) unsafe fn add(
        &mut self,
        params: &mut sys::CUgraphNodeParams,
        uses: &Uses,
        options: LaunchOptions,
        cluster: Option<[u32; 3]>,
        after: &[Node],
    ) -> Result<usize> {
        let after = self.predecessors(after, uses)?;
        let is_programmatic = |index| {
            options.is_programmatic && self.entry(index).type_ == Type::CU_GRAPH_NODE_TYPE_KERNEL
        };
        let data =
            Vec::from_iter(after.iter().map(|&index| raw::edge_data(is_programmatic(index))));
        let (before, graph) = (
            Vec::from_iter(after.iter().map(|&index| self.entry(index).raw.get())),
            self.graph_of(self.open),
        );
        let is_kernel = params.type_ == Type::CU_GRAPH_NODE_TYPE_KERNEL;
        let is_nodes = |attribute: &sys::CUlaunchAttribute| {
            is_kernel && attribute.id != Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        };

        let node = ext::device::enter(&self.device, || {
            // SAFETY: the nodes are of that graph, and the caller vouches for the parameters.
            let node = unsafe { raw::add_node(graph, &before, &data, params) }?;
            // SAFETY: the node is a kernel, and new.
            let set = |attribute: sys::CUlaunchAttribute| unsafe {
                sys::cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value)
            };
            let configured = options.attributes().filter(is_nodes).try_for_each(set);
            let configured = configured.and_then(|()| match cluster {
                // SAFETY: as above.
                Some(_) => unsafe { raw::set_cluster(node, cluster) },
                None => Ok(()),
            });
            configured.map(|()| node).inspect_err(|_| {
                // SAFETY: nothing refers to the node yet.
                let destroyed = retry_once(|| unsafe { sys::cuGraphDestroyNode(node) });
                self.is_spoiled |= destroyed.is_err();
            })
        })?;
        let index = self.insert(Entry { options, ..Entry::new(node, params.type_, self.open) });
        after.into_iter().zip(data).for_each(|(from, data)| self.note_edge(from, index, data));
        self.users.add(index, uses);
        Ok(index)
    }

    /// Removes a node with all that is inside it, and moves their uses to `released`.
    ///
    /// # Safety
    ///
    /// As [`Graph::remove`](crate::Graph::remove).
    pub(crate) unsafe fn remove(&mut self, index: usize, released: &mut Vec<Uses>) -> Result<()> {
        if let Some(bodies) = &self.entry(index).bodies {
            let is_inside = |entry: &Entry| entry.body.is_some_and(|(outer, _)| outer == index);
            let inside =
                self.live().rev().filter(|(_, entry)| is_inside(entry)).map(|(inner, _)| inner);
            // Its test goes first, so that a loop which has lost part of its body never runs.
            for part in Vec::from_iter(bodies.test.into_iter().chain(inside)) {
                if self.entries.contains_key(&part) {
                    // SAFETY: it has no use without the conditional.
                    unsafe { self.remove(part, released) }?;
                }
            }
        }

        let entry = self.entry(index);
        let before = Vec::from_iter(entry.after.iter().map(|&(before, _)| before));
        let followers = Vec::from_iter(entry.followers.iter().copied());
        if entry.bodies.is_none() {
            // SAFETY: the node is live, and the caller vouches for the graph without it.
            ext::device::enter(&self.device, || unsafe {
                sys::cuGraphDestroyNode(entry.raw.get())
            })?;
            before.iter().for_each(|&from| _ = self.entry_mut(from).followers.remove(&index));
            for &to in &followers {
                self.entry_mut(to).after.retain(|&(from, _)| from != index);
            }
            if !before.is_empty() && !followers.is_empty() {
                self.users.forget_order(self.next_index);
            }
        } else {
            // The driver instantiates no graph that has lost a conditional, so an empty one stays.
            let incoming = before.into_iter().map(|from| (from, index));
            for (from, to) in incoming.chain(followers.into_iter().map(|to| (index, to))) {
                // SAFETY: the caller vouches for the graph without the node.
                unsafe { self.remove_edge(from, to) }?;
            }
        }
        let entry = self.entries.remove(&index).expect("it is live");
        self.users.remove(index, &entry.uses);
        released.push(entry.uses);
        Ok(())
    }
}
