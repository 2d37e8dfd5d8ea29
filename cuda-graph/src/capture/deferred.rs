//! Launches that a step keeps from the driver, because capturing a launch is slow.
//!
//! In the captured graph, one empty node stands for each *run* of such launches on a stream.
//! Anything else that is captured, by us or by another library, follows that node and ends the run.
//! The edges that lead to or from a deferred launch are missing from the graph, and are kept here.

use cuda_driver::ext::base::Handle;
use cuda_driver::ext::nodes::KernelCall;
use cuda_driver::{Device, Stream, ext};
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use super::frontier::Frontier;
use crate::raw::{self, Attributes, KernelCalls, RawGraph};

/// A deferred launch, or a node of the captured graph.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Launch(usize),
    Node(Handle<sys::CUgraphNode>),
}

/// The launches that are missing from a captured graph.
pub(crate) struct DeferredLaunches {
    /// The launches, in the order in which they were made.
    pub(crate) calls: KernelCalls,
    /// For each launch, the priority of its stream.
    pub(crate) stream_priorities: Vec<i32>,
    /// Each launch with a place that it follows, in the order of the launches.
    pub(crate) predecessors: Vec<(usize, Place)>,
    /// The empty nodes that each stand for the end of one launch. The launch follows all that the
    /// node follows in the graph.
    pub(crate) placeholders: Vec<(Handle<sys::CUgraphNode>, usize)>,
    /// For each member of the capture, the run that its next launch may continue.
    open_runs: Vec<Option<Run>>,
}

#[derive(Clone, Copy)]
struct Run {
    /// The index in `placeholders` of the run's empty node, which stands for its last launch.
    placeholder: usize,
    stream_priority: i32,
}

impl DeferredLaunches {
    pub(super) fn with_capacity(count: usize) -> Self {
        Self {
            calls: KernelCalls::with_capacity(count),
            stream_priorities: Vec::with_capacity(count),
            predecessors: Vec::with_capacity(count),
            placeholders: Vec::new(),
            open_runs: Vec::new(),
        }
    }

    /// Defers a launch on the captured `stream`, which is member number `member`. Returns the
    /// launch's index. After an error, nothing has changed.
    ///
    /// # Safety
    ///
    /// As for [`KernelCalls::push`].
    #[inline]
    pub(super) unsafe fn push(
        &mut self,
        member: usize,
        stream: &Stream,
        call: &KernelCall,
    ) -> Result<usize> {
        let index = self.calls.len();
        let last_node = Frontier::of(stream)?.only_node().map(Handle::get);
        let is_last = |run: &Run| Some(self.placeholders[run.placeholder].0.get()) == last_node;
        let run = match self.open_runs.get(member).copied().flatten().filter(is_last) {
            Some(run) => {
                let last_launch = &mut self.placeholders[run.placeholder].1;
                self.predecessors.push((index, Place::Launch(*last_launch)));
                *last_launch = index;
                run
            }
            None => self.start_run(member, stream)?,
        };
        self.stream_priorities.push(run.stream_priority);
        // SAFETY: the caller promises that the arguments are valid.
        unsafe { self.calls.push(call) };
        Ok(index)
    }

    /// Starts a run whose first launch is the next one to be deferred.
    fn start_run(&mut self, member: usize, stream: &Stream) -> Result<Run> {
        let index = self.calls.len();
        let run = Run { placeholder: self.placeholders.len(), stream_priority: stream.priority()? };
        let frontier = Frontier::of(stream)?;
        let earlier = frontier.nodes().to_vec();
        // SAFETY: no call has been made with the stream since the frontier was read.
        self.placeholders.push((unsafe { frontier.add_empty(stream) }?, index));
        let link = |node| (index, Place::Node(Handle::new(node)));
        self.predecessors.extend(earlier.into_iter().map(link));
        if self.open_runs.len() <= member {
            self.open_runs.resize(member + 1, None);
        }
        self.open_runs[member] = Some(run);
        Ok(run)
    }

    /// Ends the run of `member`, because other streams may be about to wait for its empty node.
    pub(super) fn end_run(&mut self, member: usize) {
        if let Some(run) = self.open_runs.get_mut(member) {
            *run = None;
        }
    }

    /// Adds an empty node through which captured work can follow launch `index`. `stream` must be
    /// in the capture's outermost scope.
    pub(super) fn add_placeholder(
        &mut self,
        stream: &Stream,
        index: usize,
    ) -> Result<Handle<sys::CUgraphNode>> {
        let graph = Frontier::of(stream)?.graph;
        // SAFETY: the graph is live, and may be added to while it is captured.
        let node = ext::device::enter(stream.device(), || unsafe { raw::add_empty_node(graph) })?;
        self.placeholders.push((Handle::new(node), index));
        Ok(Handle::new(node))
    }

    /// Adds launch `index` to `graph`, after `predecessors`. If it is programmatic and they are one
    /// kernel, it may start early. `has_priorities` says whether the graph's kernels run with their
    /// own priorities, and not with that of the stream that the graph is launched on.
    ///
    /// # Safety
    ///
    /// The [rules for raw graphs](crate::raw) apply, and the context must be current. The kernel
    /// must be loaded, and the predecessors must belong to `graph`.
    pub(crate) unsafe fn add_to(
        &self,
        device: &Device,
        graph: &RawGraph,
        index: usize,
        predecessors: &[sys::CUgraphNode],
        has_priorities: bool,
    ) -> Result<sys::CUgraphNode> {
        let Attributes { mut options, cluster } = self.calls.attributes(index);
        if has_priorities {
            options.priority.get_or_insert(self.stream_priorities[index]);
        }
        // SAFETY: the caller promises that the graph, the predecessors and the kernel are live.
        unsafe {
            let starts_early = match *predecessors {
                [only] if options.starts_early_on(device.arch()) => {
                    raw::type_of(only)? == Type::CU_GRAPH_NODE_TYPE_KERNEL
                }
                _ => false,
            };
            let edge_data = starts_early.then(|| raw::edge_data(true));
            let add = |params: &mut _| {
                raw::add_node(graph.get(), predecessors, edge_data.as_slice(), params)
            };
            let node = self.calls.with_params(index, add)?;
            raw::configure_kernel(node, Attributes { options, cluster })?;
            Ok(node)
        }
    }

    /// Inserts the launches and their edges into `graph`, which is then complete.
    ///
    /// # Safety
    ///
    /// As for [`add_to`](Self::add_to). `graph` must be from the same capture.
    pub(crate) unsafe fn insert_into(
        &self,
        device: &Device,
        graph: &RawGraph,
        has_priorities: bool,
    ) -> Result<()> {
        let mut nodes = Vec::with_capacity(self.calls.len());
        let mut links = self.predecessors.iter().peekable();
        for index in 0..self.calls.len() {
            let mut predecessors = Vec::new();
            while let Some(&(_, place)) = links.next_if(|(launch, _)| *launch == index) {
                predecessors.push(match place {
                    Place::Launch(earlier) => nodes[earlier],
                    Place::Node(node) => node.get(),
                });
            }
            // SAFETY: the predecessors belong to the graph, and the caller promises the rest.
            nodes
                .push(unsafe { self.add_to(device, graph, index, &predecessors, has_priorities) }?);
        }
        for &(placeholder, launch) in &self.placeholders {
            // SAFETY: both nodes belong to the graph.
            unsafe { raw::add_edge(graph.get(), nodes[launch], placeholder.get()) }?;
        }
        Ok(())
    }
}
