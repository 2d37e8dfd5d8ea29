//! Graphs that can be built from tasks or captured, and then inspected and edited.

mod add_remove;
mod adopted;
mod captured;
mod conditional;
mod dot;
mod edges;
mod editing;
mod kind;
mod node;
mod table;
mod task;

pub use conditional::Conditional;
pub(crate) use dot::draw_raw_graph;
pub use editing::Graph;
pub use kind::NodeKind;
pub use node::Node;
pub(crate) use table::{Entry, SharedTable, Table};
pub use task::Task;
pub(crate) use task::Work;
