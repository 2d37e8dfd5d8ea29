//! Resources that wrap another resource, their *upstream*, and add one feature to it.
//!
//! An adaptor has the same kind of memory as its upstream, and the same devices can reach that
//! memory. Clones of an adaptor share its state.
//!
//! ```
//! # cuda_sim::init();
//! use std::sync::Arc;
//!
//! use cuda_driver::Device;
//! use cuda_mem::adaptors::Counted;
//! use cuda_mem::{Buffer, default_resource, set_default_resource};
//!
//! let device = Device::open(0)?;
//! let stream = device.new_stream()?;
//! let counted = Counted::new(default_resource(&device)?);
//! set_default_resource(&device, Arc::new(counted.clone()))?;
//! drop(Buffer::<f32>::zeros(&stream, 1000)?);
//! assert_eq!(counted.counts().peak_live_bytes, 4000);
//! # Ok::<(), cuda_mem::Error>(())
//! ```

mod aligned;
mod counted;
mod limited;
mod logged;
mod on_failure;
mod prefetching;
mod shared;
mod tracked;

pub use aligned::Aligned;
pub use counted::{Counted, Counts};
pub use limited::Limited;
pub use logged::Logged;
pub use on_failure::OnFailure;
pub use prefetching::Prefetching;
pub use tracked::{LiveBlock, Tracked};
