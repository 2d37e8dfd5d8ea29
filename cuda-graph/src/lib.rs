//! Graphs: work that is described once, and replayed with one driver call.
//!
//! A [`Graph`] is captured from a stream or built from [`Task`]s, and can be edited. An
//! [`Executable`] replays it. [`Steps`] does all of that by itself, for work that changes from call
//! to call. All three keep alive what their work uses, and are ordered against other streams by it.
//!
//! Any call that reaches the driver can also give the [common errors](cuda_driver#errors), and none
//! waits for the device unless its docs say that it [blocks](cuda_driver#blocking).
//!
//! ```
//! # cuda_sim::init();
//! use cuda_driver::Device;
//! use cuda_graph::Graph;
//! use cuda_mem::Buffer;
//!
//! let stream = Device::open(0)?.new_stream()?;
//! let mut input = Buffer::from_slice(&stream, &[1, 2])?;
//! let (graph, output) = Graph::capture(&stream, |stream| input.clone_on(stream))?;
//! let executable = graph.instantiate()?;
//!
//! input.fill(&stream, 7)?;
//! executable.launch(&stream)?;
//! assert_eq!(output.to_vec(&stream)?, [7, 7]);
//! # Ok::<(), cuda_graph::Error>(())
//! ```

mod captured;
mod chain;
mod conditional;
mod dot;
mod edges;
mod executable;
mod fill;
mod graph;
mod instance;
mod kind;
mod raw;
mod settings;
mod steps;
mod table;
mod task;
mod users;

pub use conditional::Conditional;
use cuda_driver::ext::invalid;
pub use cuda_mem::Arena;
pub use cuda_sys::{Error, ErrorKind, Result};
pub use executable::Executable;
pub use graph::{Graph, Node};
pub use kind::NodeKind;
pub use steps::{Steps, StepsStatistics};
pub use task::Task;
