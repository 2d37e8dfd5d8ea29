//! The kinds of memory.

use std::fmt;

/// The kind of some memory, which decides whether the host and kernels can access it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Memory on one device. The host cannot access it.
    Device,
    /// Page-locked host memory. Copies do not block, and kernels access it over the bus.
    Pinned,
    /// Unified memory, whose pages move to whichever processor uses them.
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
