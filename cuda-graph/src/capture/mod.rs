//! Capturing streams into graphs. `docs/graphs.md` describes what users see.
//!
//! A capture makes either a *kept graph*, which the user holds and may edit, or a *step*, which
//! `Steps::run` queues once as soon as the capture ends.
//!
//! The driver captures the work itself, apart from the launches that a step keeps from it
//! (`deferred`). Alongside, a *record* notes what the driver cannot tell us: the memory that each
//! operation uses, so that the graph can keep it alive and order it. The streams of a capture are
//! its *members*. Their real ordering is suspended meanwhile, and changes only when a graph is
//! replayed. The graph itself and each body of a conditional are *scopes*, which the driver
//! captures separately. A *block* is the memory of one buffer from the capture's arena.
//!
//! A capture belongs to one thread, which keeps the record in its own storage, so that noting an
//! operation takes no lock. Operations arrive through the
//! [`Recorder`](cuda_driver::ext::stream::Recorder) in `recorder`.
//!
//! While a capture has one stream and nobody will edit its graph, each operation simply follows the
//! one before. The capture is then *linear*: the record keeps a list of uses, and not each
//! operation's node. After a fork point, a child graph or a conditional, it tracks each operation
//! and its node. A parallel step does so from the start.

mod accesses;
mod batches;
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

pub(crate) use deferred::{DeferredLaunches, Place};
pub(crate) use nodes::{abandon, add_node, capture_body, graph_of, last_node};
pub(crate) use record::Purpose;
pub(crate) use result::{Captured, CapturedOperation, Note};
pub(crate) use session::run;
