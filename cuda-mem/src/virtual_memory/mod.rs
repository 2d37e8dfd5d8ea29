//! Addresses and physical memory as separate things, and a vector that is built from them.

mod mapping;
mod source;
mod vec;
mod windows;

pub use mapping::{Mapping, PhysicalMemory, Reservation};
pub use source::VirtualMemory;
pub use vec::VirtualVec;
