//! What memory is, and where it is.

use std::fmt;

use cuda_sys::driver::{self as sys, CUmemLocationType as Type};

use crate::Device;

/// What some memory is, which decides who can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On one device, and out of the host's reach.
    Device,
    /// Page-locked host memory. Copies do not block, and kernels reach it over the bus.
    Pinned,
    /// Its pages move to whichever processor uses them.
    Managed,
    /// Ordinary host memory. Copies may block, and no kernel or graph can use it.
    Pageable,
}

impl MemoryKind {
    /// Whether the host can [`read`](crate::DeviceSlice::read) such memory.
    pub fn is_reachable_from_host(self) -> bool {
        self != Self::Device
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device memory",
            Self::Pinned => "pinned memory",
            Self::Managed => "managed memory",
            Self::Pageable => "pageable memory",
        })
    }
}

/// Where pages are.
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

/// The driver's form of `location`.
pub fn raw_location(location: &Location) -> sys::CUmemLocation {
    let (type_, id) = match location {
        Location::Device(device) => (Type::CU_MEM_LOCATION_TYPE_DEVICE, device.ordinal() as i32),
        Location::Host => (Type::CU_MEM_LOCATION_TYPE_HOST, 0),
        Location::HostNode(node) => (Type::CU_MEM_LOCATION_TYPE_HOST_NUMA, i32::from(*node)),
    };
    sys::CUmemLocation::new(type_, id)
}

/// What lets `location` read and write.
pub fn full_access(location: &Location) -> sys::CUmemAccessDesc {
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    sys::CUmemAccessDesc { location: raw_location(location), flags }
}

/// The kind of handle for memory that other processes can open, or else for memory that they
/// cannot.
pub fn handle_type(is_shareable: bool) -> sys::CUmemAllocationHandleType {
    match is_shareable {
        true => sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        false => sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
    }
}
