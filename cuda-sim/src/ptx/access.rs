//! Memory accesses, and the interface through which kernels use global memory.

use std::fmt;

/// The byte that fills new memory and registers, to expose reads of uninitialised values.
pub(crate) const POISON: u8 = 0xCD;

/// Global memory, as a kernel sees it.
pub(crate) trait GlobalMemory {
    /// Returns the `size` bytes at `address`, which lie within one aligned range of 256 bytes.
    /// Returning `None` makes the kernel fault.
    fn bytes(&mut self, address: u64, size: usize, access: Access) -> Option<&mut [u8]>;

    /// Says whether the accesses from now on are *early*: made by threads of a programmatic launch
    /// that have not waited for the kernels before it.
    fn set_early(&mut self, _is_early: bool) {}
}

/// A kind of memory access. It displays as a verb for reports, such as "atomically writes".
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
}

impl Access {
    pub(crate) const ALL: [Self; 4] =
        [Self::Read, Self::Write, Self::AtomicRead, Self::AtomicWrite];

    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite)
    }

    pub(crate) fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.is_atomic() { "atomically " } else { "" };
        write!(f, "{how}{}", if self.writes() { "writes" } else { "reads" })
    }
}
