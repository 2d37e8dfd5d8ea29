//! The places where pages of memory can be, and the driver's descriptions of them.

use cuda_sys::driver::{self as sys, CUmemLocationType as Type};

use super::context::Device;

/// A place where pages of memory can be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// In a device's memory.
    Device(Device),
    /// Anywhere in the host's memory.
    Host,
    /// On one of the host's NUMA nodes. A host without NUMA has node 0.
    HostNode(u16),
}

/// Converts `location` to the driver's type.
pub fn raw_location(location: &Location) -> sys::CUmemLocation {
    let (type_, id) = match location {
        Location::Device(device) => (Type::CU_MEM_LOCATION_TYPE_DEVICE, device.ordinal() as i32),
        Location::Host => (Type::CU_MEM_LOCATION_TYPE_HOST, 0),
        Location::HostNode(node) => (Type::CU_MEM_LOCATION_TYPE_HOST_NUMA, i32::from(*node)),
    };
    sys::CUmemLocation::new(type_, id)
}

/// Returns the driver's description of read and write access from `location`.
pub fn full_access(location: &Location) -> sys::CUmemAccessDesc {
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    sys::CUmemAccessDesc { location: raw_location(location), flags }
}
