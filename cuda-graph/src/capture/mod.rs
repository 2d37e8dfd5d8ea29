//! Capturing streams into graphs. `docs/graphs.md` describes what users see.
//!
//! The driver captures the work itself. Alongside, a *record* notes what the driver cannot tell us:
//! the memory that each operation uses, so that the graph can keep it alive and order it. The
//! streams of a capture are its *members*. Their real ordering is suspended meanwhile, and changes
//! only when a graph is replayed. The graph itself and each body of a conditional are *scopes*,
//! which the driver captures separately.
//!
//! A capture belongs to one thread, which keeps the record in its own storage, so that noting an
//! operation takes no lock. Operations arrive through the
//! [`Recorder`](cuda_driver::ext::stream::Recorder) in `recorder`.
//!
//! While a capture has one stream and nobody will edit its graph, each operation simply follows the
//! one before. It is then *linear*: the record keeps only a list of uses, and never asks the driver
//! for nodes. After a fork point, a child graph or a conditional, it tracks each operation and its
//! node.

mod blocks;
mod buffers;
mod deferred;
mod dependencies;
mod foreign_calls;
mod forks;
mod frontier;
mod nodes;
mod open;
mod operations;
mod outside;
mod record;
mod recorder;
mod result;
mod scopes;
mod session;
mod uploads;

pub(crate) use deferred::DeferredLaunches;
pub(crate) use nodes::{abandon, add_node, capture_body, graph_of, last_node};
pub(crate) use record::Purpose;
pub(crate) use result::{Captured, CapturedOperation, Note};
pub(crate) use session::run;
