//! The bodies of a conditional node, which the driver names only when the node is added.

use cuda_driver::ext::base::Handle;
use cuda_sys::driver::{self as sys, CUgraphConditionalNodeType as Type};

/// What a graph knows of a conditional node.
#[derive(Clone)]
pub(crate) struct Bodies {
    pub(crate) graphs: Vec<Handle<sys::CUgraph>>,
    pub(crate) type_: Type,
    /// The node that reads its value first: as a capture names it, and by its index.
    pub(crate) captured_test: Option<Handle<sys::CUgraphNode>>,
    pub(crate) test: Option<usize>,
}
