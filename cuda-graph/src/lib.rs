//! Captures a stream's work once, and replays it with one driver call.
//!
//! ```
//! # cuda_sim::init();
//! use cuda_driver::{Device, OwnedSlice};
//! use cuda_graph::Graph;
//!
//! let device = Device::open(0)?;
//! let stream = device.new_stream()?;
//! let mut memory = OwnedSlice::<u32>::uninit(&device, 4)?;
//! let (graph, ()) = Graph::capture(&stream, |stream| memory.fill(stream, 7))?;
//! graph.launch(&stream)?;
//! assert_eq!(memory.to_vec(&stream)?, [7; 4]);
//! # Ok::<(), cuda_graph::Error>(())
//! ```

mod graph;

pub use cuda_sys::{Error, ErrorKind, Result};
pub use graph::Graph;
