//! What goes into a launch, and what comes out.

use std::fmt;
use std::ops::Range;

use super::Fault;

/// One launch of a kernel. Fill in the rest with `..Launch::default()`.
#[derive(Clone, Debug)]
pub(crate) struct Launch<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// The arguments, laid out as the kernel's `params` say.
    pub params: &'a [u8],
    /// The device address of each of the module's variables.
    pub variables: &'a [u64],
    /// Whether the kernel may synchronise its whole grid.
    pub cooperative: bool,
    /// How many blocks make progress at once in simulated time, and the bound of `%smid`.
    pub sm_count: u32,
    /// What `%globaltimer` reads when the launch starts. `%clock64` ticks once a nanosecond too.
    pub start_ns: u64,
    /// How many warp instructions may run without any block ending before the launch is taken to
    /// loop for ever.
    pub step_limit: u64,
}

impl Default for Launch<'_> {
    fn default() -> Self {
        Self {
            grid: [1; 3],
            block: [1; 3],
            dynamic_shared_bytes: 0,
            params: &[],
            variables: &[],
            cooperative: false,
            sm_count: 132,
            start_ns: 0,
            step_limit: 200_000_000,
        }
    }
}

/// The global and constant memory that a launch can reach.
///
/// Addresses from `0xFFFF_0000_0000_0000` up are the interpreter's own (shared and local memory,
/// parameters, functions) and are never resolved.
///
/// # Safety
///
/// Until the run returns, each region's `host` pointer must stay valid for reads of `len` bytes,
/// and for writes if it is `writable`, and no other launch may run on those bytes: device atomics
/// are plain reads and writes here. Regions may alias, and `host` need not be aligned.
pub(crate) unsafe trait Memory {
    /// The region that holds `address`, if a kernel may read it. A run caches the answers.
    fn resolve(&self, address: u64) -> Option<Region>;
}

/// Device addresses that are contiguous on the host too. One access cannot span two regions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    /// The device address of the first byte, which may or may not equal `host`.
    pub base: u64,
    pub len: u64,
    pub host: *mut u8,
    pub writable: bool,
}

/// What a launch did, up to its end or its fault.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    pub accesses: Accesses,
    /// Simulated time from the first instruction to the last.
    pub duration_ns: u64,
    /// What `printf` wrote, for the driver to pass on to standard output.
    pub printed: String,
    pub fault: Option<Fault>,
}

/// Exactly the device addresses that a launch touched in global and constant memory.
///
/// Each list is sorted, and its ranges neither overlap nor touch, so one range can span regions
/// that are adjacent. An atomic update appears in `atomics` alone.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Accesses {
    pub reads: Vec<Range<u64>>,
    pub writes: Vec<Range<u64>>,
    pub atomics: Vec<Range<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccessKind {
    Read,
    Write,
    Atomic,
}

impl fmt::Display for AccessKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Atomic => "atomic update",
        })
    }
}

/// A state space. Constant memory counts as global, since the driver places both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    Shared,
    Local,
    Param,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Param => "parameter",
        })
    }
}
