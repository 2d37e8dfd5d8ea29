//! A graph of the driver's, and what the driver does not know about each of its nodes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_driver::Device;
use cuda_driver::ext::{self, Handle, LaunchOptions, RawGraph, Uses};
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type, CUlaunchAttributeID as Id};

use crate::conditional::Bodies;
use crate::edges::Users;
use crate::kind::noun;
use crate::{Node, Result, Task, invalid, raw};

/// A graph's executables share it, since the driver names their nodes by the graph's. Its lock is
/// what keeps two threads from using the driver's graph together.
pub(crate) struct Table {
    pub(crate) device: Device,
    pub(crate) id: u64,
    /// The id of the graph that it is a clone of, and how many indices that had given out.
    pub(crate) original: Option<(u64, usize)>,
    pub(crate) raw: RawGraph,
    /// By the nodes' indices, which are not given out again.
    pub(crate) entries: Vec<Option<Entry>>,
    /// What belongs to no one node.
    pub(crate) loose: Uses,
    /// None if it has to be made again from the entries.
    pub(crate) users: Option<Users>,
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
    pub(crate) uses: Uses,
    pub(crate) options: LaunchOptions,
    /// For a conditional.
    pub(crate) bodies: Option<Bodies>,
}

impl Entry {
    pub(crate) fn new(raw: sys::CUgraphNode, type_: Type, body: Option<Body>) -> Self {
        let (after, uses, options, bodies) = Default::default();
        Self { raw: Handle::new(raw), type_, body, after, uses, options, bodies }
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
        match self.entries.get(node.index).filter(|_| node.graph == self.id) {
            Some(Some(_)) => Ok(node.index),
            Some(None) => Err(invalid(format!("{node:?} has been removed"))),
            None => Err(invalid(format!("{node:?} is a node of another graph"))),
        }
    }

    pub(crate) fn entry(&self, index: usize) -> &Entry {
        self.entries[index].as_ref().expect("only live nodes are referred to")
    }

    pub(crate) fn entry_mut(&mut self, index: usize) -> &mut Entry {
        self.entries[index].as_mut().expect("only live nodes are referred to")
    }

    pub(crate) fn live(&self) -> impl DoubleEndedIterator<Item = (usize, &Entry)> {
        self.entries.iter().enumerate().filter_map(|(index, entry)| Some((index, entry.as_ref()?)))
    }

    /// The nodes that are directly in `body`, or else in none.
    pub(crate) fn within(&self, body: Option<Body>) -> impl Iterator<Item = usize> {
        self.live().filter(move |(_, entry)| entry.body == body).map(|(index, _)| index)
    }

    /// The nodes of the open body that no other follows.
    pub(crate) fn ends(&self) -> Vec<Node> {
        let followed = self.within(self.open).flat_map(|index| &self.entry(index).after);
        let followed = rustc_hash::FxHashSet::from_iter(followed.map(|&(before, _)| before));
        self.within(self.open)
            .filter(|index| !followed.contains(index))
            .map(|index| self.node(index))
            .collect()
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
        after: &[Node],
    ) -> Result<usize> {
        let after = self.predecessors(after, uses)?;
        let is_programmatic = |index| {
            options.is_programmatic && self.entry(index).type_ == Type::CU_GRAPH_NODE_TYPE_KERNEL
        };
        let data =
            Vec::from_iter(after.iter().map(|&index| crate::edges::data(is_programmatic(index))));
        let (before, graph) = (
            Vec::from_iter(after.iter().map(|&index| self.entry(index).raw.get())),
            self.graph_of(self.open),
        );
        let is_kernel = params.type_ == Type::CU_GRAPH_NODE_TYPE_KERNEL;
        let is_nodes = |attribute: &sys::CUlaunchAttribute| {
            is_kernel && attribute.id != Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        };

        let node = ext::enter(&self.device, || {
            // SAFETY: the nodes are of that graph, and the caller vouches for the parameters.
            let node = unsafe { raw::add_node(graph, &before, &data, params) }?;
            // SAFETY: the node is a kernel, and new.
            let set = |attribute: sys::CUlaunchAttribute| unsafe {
                sys::cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value)
            };
            options.attributes().filter(is_nodes).try_for_each(set).map(|()| node).inspect_err(
                |_| {
                    // SAFETY: nothing refers to the node yet.
                    let destroyed = ext::insist(|| unsafe { sys::cuGraphDestroyNode(node) });
                    self.is_spoiled |= destroyed.is_err();
                },
            )
        })?;
        let index = self.entries.len();
        let (after, entry) =
            (after.into_iter().zip(data).collect(), Entry::new(node, params.type_, self.open));
        self.entries.push(Some(Entry { after, options, ..entry }));
        self.users.iter_mut().for_each(|users| users.note_latest(index, uses));
        Ok(index)
    }

    /// Removes a node with all that is inside it, and moves their uses to `released`.
    ///
    /// # Safety
    ///
    /// As [`Graph::remove`](crate::Graph::remove).
    pub(crate) unsafe fn remove(&mut self, index: usize, released: &mut Vec<Uses>) -> Result<()> {
        let is_inside = |entry: &Entry| entry.body.is_some_and(|(outer, _)| outer == index);
        let tests = self.entry(index).bodies.iter().filter_map(|bodies| bodies.test);
        let inside =
            self.live().rev().filter(|(_, entry)| is_inside(entry)).map(|(inner, _)| inner);
        // Its test goes first, so that a loop which has lost part of its body never runs.
        for part in Vec::from_iter(tests.chain(inside)) {
            if self.entries[part].is_some() {
                // SAFETY: it has no use without the conditional.
                unsafe { self.remove(part, released) }?;
            }
        }

        let is_next = |entry: &Entry| entry.after.iter().any(|&(before, _)| before == index);
        let next =
            Vec::from_iter(self.live().filter(|(_, entry)| is_next(entry)).map(|(next, _)| next));
        let entry = self.entry(index);
        if entry.bodies.is_none() {
            // SAFETY: the node is live, and the caller vouches for the graph without it.
            ext::enter(&self.device, || unsafe { sys::cuGraphDestroyNode(entry.raw.get()) })?;
            next.iter().for_each(|&next| {
                self.entry_mut(next).after.retain(|&(before, _)| before != index)
            });
        } else {
            // The driver instantiates no graph that has lost a conditional, so an empty one stays.
            let before = Vec::from_iter(entry.after.iter().map(|&(before, _)| (before, index)));
            for (from, to) in before.into_iter().chain(next.iter().map(|&next| (index, next))) {
                // SAFETY: the caller vouches for the graph without the node.
                unsafe { self.remove_edge(from, to) }?;
            }
        }
        self.users = None;
        released.extend(self.entries[index].take().map(|entry| entry.uses));
        Ok(())
    }
}
