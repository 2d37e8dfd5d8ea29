//! Launches that a step keeps from the driver, because capturing a launch is slow.
//!
//! In the captured graph, one empty node stands for each run of such launches. Anything else that
//! is captured, by us or by another library, follows that node and ends the run. If the step turns
//! out to be linear, the launches go straight into its executables. Otherwise they are inserted
//! into the graph.

use std::ops::Range;
use std::ptr;

use cuda_driver::Stream;
use cuda_driver::ext::base::Handle;
use cuda_driver::ext::nodes::KernelCall;
use cuda_sys::Result;
use cuda_sys::driver as sys;
use rustc_hash::FxHashMap;

use super::frontier::Frontier;
use crate::raw::{self, Edge, KernelCalls, RawGraph};

/// The launches that are missing from a captured graph.
pub(crate) struct DeferredLaunches {
    /// The launches, in the order in which they were made.
    pub(crate) calls: KernelCalls,
    /// Each run's empty node, and the indices of its calls.
    pub(crate) runs: Vec<(Handle<sys::CUgraphNode>, Range<usize>)>,
    /// For each operation of the capture's linear part, deferred or not, where its uses end in
    /// [the capture's list](super::Captured::into_uses). Some are missing if an operation has
    /// failed or is a foreign call.
    pub(crate) use_ends: Vec<usize>,
}

impl DeferredLaunches {
    pub(super) fn with_capacity(count: usize) -> Self {
        Self {
            calls: KernelCalls::with_capacity(count),
            runs: Vec::new(),
            use_ends: Vec::with_capacity(count),
        }
    }

    /// Defers a launch on the captured `stream`.
    ///
    /// # Safety
    ///
    /// As for [`KernelCalls::push`].
    #[inline]
    pub(super) unsafe fn push(&mut self, stream: &Stream, call: &KernelCall) -> Result<()> {
        let frontier = Frontier::of(stream)?;
        let last_node = frontier.only_node().map(Handle::get);
        match self.runs.last_mut() {
            Some((node, run)) if last_node == Some(node.get()) => run.end += 1,
            _ => {
                // SAFETY: no call has been made with the stream since the frontier was read.
                let node = unsafe { frontier.add_empty(stream) }?;
                self.runs.push((node, self.calls.len()..self.calls.len() + 1));
            }
        }
        // SAFETY: the caller promises that the arguments are valid.
        unsafe { self.calls.push(call) };
        Ok(())
    }

    /// Inserts the launches into `graph`, each run before its empty node.
    ///
    /// # Safety
    ///
    /// The [rules for raw graphs](crate::raw) apply. `graph` must be from the same capture, and the
    /// kernels must be loaded.
    pub(crate) unsafe fn insert_into(&self, graph: &RawGraph) -> Result<()> {
        let graph = graph.get();
        let mut predecessors = FxHashMap::<_, Vec<_>>::default();
        // SAFETY: the caller promises that the graph is live and ours, and all these nodes are its
        // own.
        unsafe {
            for Edge { from, to, .. } in raw::edges(graph)? {
                predecessors.entry(to).or_default().push(from);
            }
            for (empty, run) in &self.runs {
                let mut after = predecessors.remove(&empty.get()).unwrap_or_default();
                for index in run.clone() {
                    let add = |params: &mut _| raw::add_node(graph, &after, &[], params);
                    let node = self.calls.with_params(index, add)?;
                    if let Some(cluster) = self.calls.cluster(index) {
                        raw::set_cluster(node, Some(cluster))?;
                    }
                    after = vec![node];
                }
                sys::cuGraphAddDependencies_v2(graph, &after[0], &empty.get(), ptr::null(), 1)?;
            }
        }
        Ok(())
    }
}
