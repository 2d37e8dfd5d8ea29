//! The driver's graphs, nodes and executables, with no knowledge of the memory that they use.
//!
//! Every `unsafe` function here that takes a graph or a node needs the device's context to be current,
//! and no other thread to be using that graph.

mod bodies;
mod calls;
mod fill;
mod instance;
mod kernel_calls;
mod names;
mod settings;

pub(crate) use bodies::Bodies;
pub(crate) use calls::{
    RawGraph, add_node, answer, copy_params, duplicate, edge_data, edges, new_graph, nodes, params,
    type_of,
};
pub(crate) use fill::Fill;
pub(crate) use instance::{Instance, Refusal};
pub(crate) use kernel_calls::KernelCalls;
pub(crate) use names::{keyword, noun};
pub(crate) use settings::{Detail, Settings, is_cooperative, set_cluster};
