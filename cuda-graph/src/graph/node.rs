//! The identifier by which users refer to a node.

use std::fmt;

/// Identifies a node in one [`Graph`](crate::Graph), and in the executables that are instantiated
/// from that graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    /// The id of the graph's table.
    pub(crate) graph: u64,
    pub(crate) index: usize,
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} of graph {}", self.index, self.graph)
    }
}
