//! Graphs as the program edits them.

use std::sync::Arc;

use cuda_sys::driver::{
    CUgraphConditionalNodeType, CUgraphEdgeData, CUgraphNodeType as Type, CUresult,
};

use super::{Action, Handle, Source, Target, World};
use crate::memory::Kind;
use crate::report::{Status, ensure};

pub(crate) struct Graph {
    pub(crate) nodes: Vec<Handle>,
    /// The graph that has it as a child or a body.
    pub(crate) parent: Option<Handle>,
    /// The first value of each conditional handle, its bodies' included. They count from 1.
    pub(crate) conditions: Vec<u32>,
}

pub(crate) struct Node {
    pub(crate) graph: Handle,
    pub(crate) job: Job<Handle>,
    pub(crate) after: Vec<(Handle, CUgraphEdgeData)>,
    /// The node that it is a clone of.
    pub(crate) original: Option<Handle>,
    /// Arrays of pointers that the program has been given.
    pub(crate) lent: Vec<usize>,
}

/// What a node does, with its inner graphs as `G`s.
#[derive(Clone)]
pub(crate) enum Job<G> {
    /// `is_mapped` is for the destination and the source of a copy, and no update can change it.
    Work {
        what: Arc<str>,
        action: Action,
        is_mapped: [bool; 2],
    },
    Record(Handle),
    Wait(Handle),
    Child(G),
    Conditional {
        handle: u64,
        kind: CUgraphConditionalNodeType,
        bodies: Vec<G>,
    },
    Empty,
}

impl<G> Job<G> {
    pub(crate) fn type_(&self) -> Type {
        match self {
            Self::Work { action: Action::Kernel(..), .. } => Type::CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Work { action: Action::Copy { .. }, .. } => Type::CU_GRAPH_NODE_TYPE_MEMCPY,
            Self::Work { action: Action::Fill { .. }, .. } => Type::CU_GRAPH_NODE_TYPE_MEMSET,
            Self::Work { action: Action::WaitValue(..) | Action::WriteValue(..), .. } => {
                Type::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP
            }
            Self::Work { .. } => Type::CU_GRAPH_NODE_TYPE_HOST,
            Self::Record(_) => Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Self::Wait(_) => Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Self::Child(_) => Type::CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Conditional { .. } => Type::CU_GRAPH_NODE_TYPE_CONDITIONAL,
            Self::Empty => Type::CU_GRAPH_NODE_TYPE_EMPTY,
        }
    }

    pub(crate) fn inner(&self) -> &[G] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional { bodies, .. } => bodies,
            _ => &[],
        }
    }

    /// The same with other inner graphs.
    pub(crate) fn map<H>(&self, mut convert: impl FnMut(&G) -> Status<H>) -> Status<Job<H>> {
        Ok(match *self {
            Self::Work { ref what, ref action, is_mapped } => {
                Job::Work { what: what.clone(), action: action.clone(), is_mapped }
            }
            Self::Record(event) => Job::Record(event),
            Self::Wait(event) => Job::Wait(event),
            Self::Child(ref graph) => Job::Child(convert(graph)?),
            Self::Conditional { handle, kind, ref bodies } => Job::Conditional {
                handle,
                kind,
                bodies: bodies.iter().map(convert).collect::<Status<_>>()?,
            },
            Self::Empty => Job::Empty,
        })
    }
}

impl World {
    pub(crate) fn job(&mut self, what: Arc<str>, action: Action) -> Job<Handle> {
        let ends = match action {
            Action::Copy { ref to, ref from, .. } => [
                if let &Target::Known(to) = to { Some(to) } else { None },
                if let &Source::Known(from) = from { Some(from) } else { None },
            ],
            _ => [None; 2],
        };
        let is_mapped = ends.map(|end| {
            end.and_then(|end| self.space.find(end))
                .is_some_and(|mapping| matches!(mapping.kind, Kind::Virtual))
        });
        Job::Work { what, action, is_mapped }
    }

    pub(crate) fn add_graph(&mut self, parent: Option<Handle>) -> Handle {
        self.graphs.add(Graph { nodes: Vec::new(), parent, conditions: Vec::new() })
    }

    pub(crate) fn root_of(&self, graph: Handle) -> Handle {
        self.graphs[graph].parent.map_or(graph, |parent| self.root_of(parent))
    }

    /// Fails unless an edge with `data` can lead from `from` to a node of `graph` of type `to`.
    pub(crate) fn check_edge(
        &mut self,
        graph: Handle,
        from: Handle,
        to: Type,
        data: CUgraphEdgeData,
    ) -> Status {
        let from = self.nodes.get(from)?;
        ensure(from.graph == graph)?;
        ensure(data.type_ == 0 || [from.job.type_(), to] == [Type::CU_GRAPH_NODE_TYPE_KERNEL; 2])
    }

    pub(crate) fn add_node(
        &mut self,
        graph: Handle,
        job: Job<Handle>,
        after: Vec<(Handle, CUgraphEdgeData)>,
    ) -> Handle {
        job.inner().iter().for_each(|&inner| self.graphs[inner].parent = Some(graph));
        let node = self.nodes.add(Node { graph, job, after, original: None, lent: Vec::new() });
        self.graphs[graph].nodes.push(node);
        node
    }

    pub(crate) fn remove_node(&mut self, node: Handle) -> Status {
        let Node { graph, job, .. } = self.nodes.remove(node)?;
        self.graphs[graph].nodes.retain(|&other| other != node);
        for &other in &self.graphs[graph].nodes {
            self.nodes[other].after.retain(|&(before, _)| before != node);
        }
        job.inner().iter().try_for_each(|&inner| self.remove_graph(inner))
    }

    pub(crate) fn remove_graph(&mut self, graph: Handle) -> Status {
        for executable in self.executables.handles(|executable| executable.graph == Some(graph)) {
            self.executables[executable].graph = None;
        }
        self.graphs.remove(graph)?.nodes.into_iter().try_for_each(|node| {
            self.nodes
                .remove(node)?
                .job
                .inner()
                .iter()
                .try_for_each(|&inner| self.remove_graph(inner))
        })
    }

    pub(crate) fn clone_graph(&mut self, graph: Handle) -> Status<Handle> {
        let originals = self.graphs.get(graph)?.nodes.clone();
        if originals.iter().any(|&node| matches!(self.nodes[node].job, Job::Conditional { .. })) {
            return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED.into());
        }
        let (clone, mut clones) = (self.add_graph(None), std::collections::HashMap::new());
        for &original in &originals {
            let job = self.nodes[original].job.clone().map(|&inner| self.clone_graph(inner))?;
            clones.insert(original, self.add_node(clone, job, Vec::new()));
        }
        for (&original, &node) in &clones {
            let after =
                self.nodes[original].after.iter().map(|&(before, data)| (clones[&before], data));
            (self.nodes[node].after, self.nodes[node].original) = (after.collect(), Some(original));
        }
        Ok(clone)
    }
}
