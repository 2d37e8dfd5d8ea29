//! Instructions that take many registers and may access memory, such as matrix products and
//! texture fetches. A decoder gives each a function, which sees the warp only through this module.

use super::error::Cause;

/// The number of threads, or lanes, in a warp.
pub(super) const WARP_SIZE: usize = 32;

/// A value for each thread of a warp.
pub(super) type Lanes = [u64; WARP_SIZE];

/// The lane that faulted, and the cause.
pub(super) type LaneFault = (usize, Cause);

/// All memory, as the lanes of a warp see it. An address is generic, and an access has a power of
/// two of bytes, at most 32.
pub(super) trait LaneMemory {
    fn read(&mut self, lane: usize, address: u64, bytes: &mut [u8]) -> Result<(), LaneFault>;
    fn write(&mut self, lane: usize, address: u64, bytes: &[u8]) -> Result<(), LaneFault>;
}

/// One execution of a compound instruction.
pub(super) struct Execution<'a> {
    /// The mask of the lanes that execute the instruction.
    pub(super) lanes: u32,
    /// Each lane's generic address for the memory operand, if the instruction has one.
    pub(super) addresses: &'a Lanes,
    pub(super) sources: &'a [Lanes],
    /// Receives the value of each result register.
    pub(super) results: &'a mut [Lanes],
    pub(super) memory: &'a mut dyn LaneMemory,
}

pub(super) type CompoundFn = Box<dyn Fn(Execution) -> Result<(), LaneFault> + Send + Sync>;
