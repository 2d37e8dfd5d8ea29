//! Adding a conditional to a graph that is built node by node.

use cuda_driver::Grid;
use cuda_driver::ext::base::retry_once;
use cuda_driver::ext::nodes::LaunchOptions;
use cuda_sys::{Error, Result};

use super::definition::Conditional;
use super::kernel::new_handle;
use crate::graph::editing::Graph;
use crate::graph::node::Node;
use crate::graph::table::{Body, Table};
use crate::graph::task::Task;
use crate::uses::Uses;

impl Graph {
    /// Adds `conditional`, and returns its node. The value is read after the nodes in `after`.
    ///
    /// `body` is called once for each body, with this graph and the body's number. The nodes that
    /// it adds to the graph go into that body.
    ///
    /// The first conditional on a device loads a module, and so may block until running kernels
    /// have finished.
    ///
    /// # Errors
    ///
    /// The errors of [`add`](Self::add), and the error of `body`. After an error or a panic, the
    /// conditional is removed again.
    pub fn add_conditional(
        &mut self,
        conditional: &Conditional,
        after: &[Node],
        body: impl FnMut(&mut Self, u32) -> Result<()>,
    ) -> Result<Node> {
        self.try_add_conditional(conditional, after, body)
    }

    /// Like [`add_conditional`](Self::add_conditional), for a `body` that returns your own type of
    /// error.
    ///
    /// # Errors
    ///
    /// The error of `body`, or else those of `add_conditional`, converted to `E`.
    pub fn try_add_conditional<E: From<Error>>(
        &mut self,
        conditional: &Conditional,
        after: &[Node],
        mut body: impl FnMut(&mut Self, u32) -> Result<(), E>,
    ) -> Result<Node, E> {
        let kernel = conditional.kernel_for(self.device())?;
        let mut table = self.lock()?;
        // The graph could not run if it had a handle without a node, so `after` is checked first.
        table.find_predecessors(after, &Uses::default())?;
        let (index, handle) = table.add_conditional_node(conditional)?;
        let node = table.node(index);
        let outer_body = table.open_body;
        drop(table);

        // The guard has its own reference to the table, because `body` could replace `*self`.
        let shared_table = self.table.clone();
        let mut is_complete = scopeguard::guard(false, move |is_complete| {
            // This is declared before the lock guard, so that it is dropped after unlocking.
            let mut released = Vec::new();
            let mut table = shared_table.lock();
            table.open_body = outer_body;
            if !is_complete {
                // SAFETY: this restores the earlier graph, apart from edges that `body` asked for.
                let removed = retry_once(|| unsafe { table.remove(index, &mut released) });
                table.is_invalidated |= removed.is_err();
            }
        });

        // SAFETY: the kernel reads one value, and the handle belongs to the graph that gets the
        // task.
        let condition_task =
            || unsafe { Task::kernel(&kernel, Grid::new([1], [1]), (handle, &conditional.value)) };
        let condition_node = self.add(condition_task()?, after)?;
        if let Some(bodies) = &mut self.lock()?.entry_mut(index).bodies {
            bodies.condition_node = Some(condition_node.index);
        }
        self.add_edge(condition_node, node)?;
        for number in 0..conditional.body_count {
            self.lock()?.open_body = Some(Body { conditional: index, number: number as usize });
            body(self, number)?;
            // This fails if `body` has replaced the graph with another.
            self.lock()?.index(node)?;
            if conditional.is_loop() {
                let leaves = self.lock()?.leaves_of_open_body();
                self.add(condition_task()?, &leaves)?;
            }
        }
        *is_complete = true;
        Ok(node)
    }
}

impl Table {
    /// Adds a conditional node with no edges and with empty bodies. Returns its index and its
    /// handle.
    fn add_conditional_node(&mut self, conditional: &Conditional) -> Result<(usize, u64)> {
        // SAFETY: the table owns the graph, and is locked.
        let handle = unsafe { new_handle(&self.device, self.graph_of(self.open_body)) }?;
        let mut params = conditional.params(&self.device, handle);
        // SAFETY: the parameters refer to no memory, and the handle belongs to the node's graph.
        let added =
            unsafe { self.add(&mut params, &Uses::default(), LaunchOptions::default(), None, &[]) };
        // A handle cannot be removed again, and the graph cannot run while the handle has no node.
        let index = added.inspect_err(|_| self.is_invalidated = true)?;
        // SAFETY: the node has just been added with these parameters.
        self.entry_mut(index).bodies = Some(unsafe { conditional.read_bodies(&params) });
        Ok((index, handle))
    }
}
