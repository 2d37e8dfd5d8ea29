//! Adding nodes to a graph and removing them, in both the driver's graph and the table.

use cuda_driver::ext;
use cuda_driver::ext::base::retry_once;
use cuda_driver::ext::nodes::LaunchOptions;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use super::node::Node;
use super::table::{Entry, Table};
use crate::raw::{self, Attributes};
use crate::uses::Uses;

impl Table {
    /// Adds a node to the open body, and returns its index. The node follows `after`, and every
    /// node that conflicts with `uses`.
    ///
    /// The caller then moves `uses` into the entry. They are only borrowed here, because after an
    /// error they must not be dropped under the table's lock.
    ///
    /// # Safety
    ///
    /// `params` must be as `cuGraphAddNode` requires, and the caller must keep alive what they
    /// refer to. `cluster` must be `None` unless they describe a kernel.
    pub(crate) unsafe fn add(
        &mut self,
        params: &mut sys::CUgraphNodeParams,
        uses: &Uses,
        options: LaunchOptions,
        cluster: Option<[u32; 3]>,
        after: &[Node],
    ) -> Result<usize> {
        let predecessors = self.find_predecessors(after, uses)?;
        let handles: Vec<_> = predecessors.iter().map(|&from| self.entry(from).raw.get()).collect();
        let edge_data: Vec<_> =
            predecessors.iter().map(|&from| self.edge_data_from(from, options)).collect();
        let graph = self.graph_of(self.open_body);
        let is_kernel = params.type_ == Type::CU_GRAPH_NODE_TYPE_KERNEL;

        let node = ext::device::enter(&self.device, || {
            // SAFETY: the predecessors are in `graph`, and the caller promises valid parameters.
            let node = unsafe { raw::add_node(graph, &handles, &edge_data, params) }?;
            let attributes = Attributes { options, cluster };
            // SAFETY: the node is a live kernel node, and the table is locked.
            if is_kernel && let Err(error) = unsafe { raw::configure_kernel(node, attributes) } {
                // SAFETY: nothing refers to the node yet.
                let destroyed = retry_once(|| unsafe { sys::cuGraphDestroyNode(node) });
                self.is_invalidated |= destroyed.is_err();
                return Err(error);
            }
            Ok(node)
        })?;

        let entry = Entry { options, ..Entry::new(node, params.type_, self.open_body) };
        let index = self.insert(entry);
        for (from, data) in predecessors.into_iter().zip(edge_data) {
            self.note_edge(from, index, data);
        }
        self.accesses.add(index, uses);
        Ok(index)
    }

    /// The data of an edge from node `from` to a new node with `options`. Only an edge between two
    /// kernels can be programmatic.
    fn edge_data_from(&self, from: usize, options: LaunchOptions) -> sys::CUgraphEdgeData {
        let is_from_kernel = self.entry(from).type_ == Type::CU_GRAPH_NODE_TYPE_KERNEL;
        raw::edge_data(options.starts_early_on(self.device.arch()) && is_from_kernel)
    }

    /// Removes a node and all that is inside it. Their uses are moved to `released`, for the caller
    /// to drop once it has unlocked the table.
    ///
    /// # Safety
    ///
    /// As for [`Graph::remove`](crate::Graph::remove).
    pub(crate) unsafe fn remove(&mut self, index: usize, released: &mut Vec<Uses>) -> Result<()> {
        // SAFETY: the caller promises that the graph is sound without the node.
        unsafe {
            if self.entry(index).bodies.is_some() {
                self.empty_conditional(index, released)?;
                // The driver cannot instantiate a graph from which a conditional has been removed.
                // So the empty conditional stays in the driver's graph, without any edges.
                self.disconnect(index)?;
            } else {
                self.destroy_node(index)?;
            }
        }
        let entry = self.entries.remove(&index).expect("the node has not been removed");
        self.accesses.remove(index, &entry.uses);
        released.push(entry.uses);
        Ok(())
    }

    /// Removes the condition kernel of conditional `index`, and the nodes in its bodies.
    ///
    /// # Safety
    ///
    /// The conditional must be about to be removed.
    unsafe fn empty_conditional(&mut self, index: usize, released: &mut Vec<Uses>) -> Result<()> {
        let bodies = self.entry(index).bodies.as_ref().expect("the node is a conditional");
        // The condition kernel goes first, so that a loop which has lost part of its body never
        // runs, even if a later removal fails.
        let mut parts = Vec::from_iter(bodies.condition_node);
        for (inner, entry) in self.iter().rev() {
            if entry.enclosing_conditional() == Some(index) {
                parts.push(inner);
            }
        }
        for part in parts {
            // A part may be gone already, as the condition kernel of a nested conditional is.
            if self.entries.contains_key(&part) {
                // SAFETY: the part serves only the conditional, which is being removed.
                unsafe { self.remove(part, released) }?;
            }
        }
        Ok(())
    }

    /// Removes every edge to and from node `index`.
    ///
    /// # Safety
    ///
    /// As for [`Graph::remove`](crate::Graph::remove).
    unsafe fn disconnect(&mut self, index: usize) -> Result<()> {
        let entry = self.entry(index);
        let incoming = entry.predecessor_indices().map(|from| (from, index));
        let outgoing = entry.successors.iter().map(|&to| (index, to));
        let edges: Vec<_> = incoming.chain(outgoing).collect();
        for (from, to) in edges {
            // SAFETY: the caller promises that the graph is sound without the node's edges.
            unsafe { self.remove_edge(from, to) }?;
        }
        Ok(())
    }

    /// Destroys node `index` in the driver's graph, and drops its edges from its neighbours'
    /// entries.
    ///
    /// # Safety
    ///
    /// As for [`Graph::remove`](crate::Graph::remove). The caller must then remove the node's
    /// entry.
    unsafe fn destroy_node(&mut self, index: usize) -> Result<()> {
        let entry = self.entry(index);
        let predecessors: Vec<_> = entry.predecessor_indices().collect();
        let successors: Vec<_> = entry.successors.iter().copied().collect();
        // SAFETY: the node is live, and the caller promises that the graph is sound without it.
        ext::device::enter(&self.device, || unsafe { sys::cuGraphDestroyNode(entry.raw.get()) })?;
        for &from in &predecessors {
            self.entry_mut(from).successors.remove(&index);
        }
        for &to in &successors {
            self.entry_mut(to).predecessors.retain(|&(from, _)| from != index);
        }
        // The node may have been all that ordered its successors after its predecessors.
        if !predecessors.is_empty() && !successors.is_empty() {
            self.accesses.forget_order(self.next_index);
        }
        Ok(())
    }
}
