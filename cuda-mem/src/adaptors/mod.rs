//! Resources that wrap another, their *upstream*, and add one thing to it.
//!
//! Each has the kind and the reach of its upstream, and its clones are the same adaptor.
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

/// Prints an adaptor as its name and its kind.
macro_rules! debug_by_name {
    ($adaptor:ident) => {
        impl std::fmt::Debug for $adaptor {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({})", stringify!($adaptor), self.kind())
            }
        }
    };
}

mod aligned;
mod counted;
mod limited;
mod logged;
mod on_failure;
mod prefetching;
mod tracked;

use std::sync::Arc;

use crate::resource::MemoryResource;

pub use aligned::Aligned;
pub use counted::{Counted, Counts};
pub use limited::Limited;
pub use logged::Logged;
pub use on_failure::OnFailure;
pub use prefetching::Prefetching;
pub use tracked::{LiveBlock, Tracked};

/// What the clones of an adaptor share.
struct Shared<S> {
    upstream: Box<dyn MemoryResource>,
    state: S,
}

fn share<S>(upstream: impl MemoryResource, state: S) -> Arc<Shared<S>> {
    Arc::new(Shared { upstream: Box::new(upstream), state })
}
