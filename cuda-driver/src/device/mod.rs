//! Devices and their contexts, with their properties, limits, peers and partitions, and the driver's
//! streams and events with no ordering of ours.

mod context;
mod current;
mod limit;
mod location;
mod partition;
mod peers;
mod properties;
mod raw;

pub use context::{Device, MAX_CONTEXTS, driver_version};
pub use limit::Limit;
pub use location::{Location, full_access, raw_location};
pub use partition::Partition;
pub use peers::{Peers, reaches, require_path};
pub use properties::Properties;
pub use raw::{RawEvent, RawStream};
