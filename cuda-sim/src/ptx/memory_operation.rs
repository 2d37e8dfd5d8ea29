//! The decoded instructions that access memory.

use super::access::Access;
use super::source::{Address, Register, Source};
use super::types::Type;

/// The threads to which a fence makes earlier accesses visible.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// The thread's block or cluster.
    Cluster,
    /// The device or the system.
    Device,
}

pub(super) struct Load {
    pub(super) address: Address,
    pub(super) element: Type,
    pub(super) access: Access,
    pub(super) results: Vec<Register>,
}

pub(super) struct Store {
    pub(super) address: Address,
    pub(super) element: Type,
    pub(super) access: Access,
    /// The fence that comes before the store, if the instruction has `.release`.
    pub(super) release: Option<Scope>,
    /// Whether the instruction names global memory, and does not leave that to its address.
    pub(super) is_global: bool,
    pub(super) values: Vec<Source>,
}

/// Computes the new value of an atomic operation from the old value and two operands.
pub(super) type AtomicFn = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub(super) struct Atomic {
    pub(super) address: Address,
    pub(super) element: Type,
    pub(super) kind: AtomicKind,
    /// The fence that comes before the update, if the instruction has `.release`.
    pub(super) release: Option<Scope>,
    pub(super) update: AtomicFn,
    /// The two operands for each element of the vector.
    pub(super) operands: Vec<[Source; 2]>,
    /// The registers that receive the old elements. `red` has none.
    pub(super) results: Vec<Register>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AtomicKind {
    /// An addition or the like, whose effect depends on how often it is applied.
    Accumulate,
    /// `cas`, which changes nothing unless all elements equal their first operands.
    CompareAndSwap,
    Other,
}

/// An instruction of the `cp.async` family.
pub(super) enum AsyncCopy {
    Start(CopyStart),
    /// Starts a copy that takes its `size` off the bytes which `barrier` expects.
    StartBulk {
        to: Address,
        from: Address,
        size: Source,
        barrier: Address,
    },
    /// Makes a group of the thread's copies that have none yet.
    Commit,
    /// Waits for all of the thread's groups, except for this many of the latest.
    WaitForGroups(u64),
    WaitForAll,
    /// Arrives at an mbarrier once the thread's copies are done. Unless `is_expected`, the
    /// barrier's current phase first gets one more arrival to wait for.
    Arrive {
        barrier: Address,
        is_expected: bool,
    },
}

/// Starts a copy of `size` bytes from global to shared memory.
pub(super) struct CopyStart {
    pub(super) to: Address,
    pub(super) from: Address,
    pub(super) size: usize,
    /// How many of the bytes are read. The others become zeros.
    pub(super) limit: Source,
    /// Whether `limit` is instead a predicate, which is true if no byte is read.
    pub(super) limit_is_predicate: bool,
}

/// An instruction on a barrier object in shared memory.
pub(super) struct Mbarrier {
    pub(super) address: Address,
    pub(super) action: MbarrierAction,
    pub(super) operand: Source,
    pub(super) result: Register,
}

/// What an [`Mbarrier`] instruction does, and so what its operand means.
#[derive(Clone, Copy)]
pub(super) enum MbarrierAction {
    /// The operand is the number of arrivals in each phase.
    Initialise,
    Invalidate,
    /// The operand is a number of arrivals or, with `expects_bytes`, of bytes to expect before one
    /// arrival. With `drops`, later phases wait for that many fewer arrivals.
    Arrive {
        drops: bool,
        expects_bytes: bool,
    },
    ExpectBytes,
    CompleteBytes,
    /// Tests whether a phase is complete. The operand is the phase's parity, or else the result of
    /// an arrival.
    Test {
        by_parity: bool,
    },
}
