//! What a decoded instruction does.

use std::ops::Range;

use super::compound::{CompoundFn, Lanes, WARP_SIZE};
use super::memory_operation::{AsyncCopy, Atomic, Load, Mbarrier, Scope, Store};
use super::source::{Address, Register, Source};

/// Iterates over the numbers of the lanes whose bits are set in the mask `lanes`.
#[inline]
pub(super) fn each_lane(mut lanes: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize % WARP_SIZE);
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}

pub(super) struct Instruction {
    /// The predicate that selects which lanes execute the instruction.
    pub(super) guard: Option<Source>,
    pub(super) operation: Operation,
    /// The line in the PTX text, for reports.
    pub(super) line: u32,
    pub(super) flow: PointerFlow,
}

impl Instruction {
    /// An instruction that the PTX implies, and does not spell out.
    pub(super) fn implied(operation: Operation, line: u32) -> Self {
        Self { guard: None, operation, line, flow: PointerFlow::Other }
    }
}

/// How an instruction passes a pointer on from its sources to its result.
#[derive(Clone, Copy)]
pub(super) enum PointerFlow {
    Copy,
    Select,
    Add,
    MultiplyAdd,
    Other,
}

impl PointerFlow {
    pub(super) fn of(instruction: &str) -> Self {
        match instruction {
            "mov" | "cvta" => Self::Copy,
            "selp" => Self::Select,
            "add" => Self::Add,
            "mad" => Self::MultiplyAdd,
            _ => Self::Other,
        }
    }
}

/// Computes a register from up to four sources, for the lanes in a mask.
pub(super) type LaneFn = Box<dyn Fn([&Lanes; 4], u32, &mut Lanes) + Send + Sync>;

/// Makes a [`LaneFn`] from the computation for a single lane.
pub(super) fn lanewise(compute: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> LaneFn {
    Box::new(move |[a, b, c, d], lanes, result| {
        for lane in each_lane(lanes) {
            result[lane] = compute([a[lane], b[lane], c[lane], d[lane]]);
        }
    })
}

/// What one lane's result of a [`Collective`] is computed from, once all members have arrived.
pub(super) struct CollectiveInputs<'a> {
    pub(super) lane: usize,
    /// The mask of the lanes that take part.
    pub(super) members: u32,
    /// The value that each member contributed.
    pub(super) values: &'a Lanes,
    /// This lane's other operands.
    pub(super) operands: [u64; 2],
}

/// Computes one lane's result of a [`Collective`].
pub(super) type CollectiveFn = Box<dyn Fn(&CollectiveInputs) -> u64 + Send + Sync>;

/// An instruction at which lanes of a warp wait for each other, such as a shuffle or a vote.
pub(super) struct Collective {
    /// The mask of the lanes to wait for.
    pub(super) members: Source,
    /// The value that each lane contributes.
    pub(super) value: Source,
    pub(super) operands: [Source; 2],
    pub(super) results: Vec<(Register, CollectiveFn)>,
}

/// An instruction at which threads of a block wait for each other.
pub(super) struct Barrier {
    /// Which of the block's barriers to use.
    pub(super) number: Source,
    /// How many threads the barrier waits for, or 0 for the whole block.
    pub(super) threads: Source,
    /// Whether the thread waits at the barrier. This is false for `bar.arrive`.
    pub(super) waits: bool,
    /// The predicate that `bar.red` reduces.
    pub(super) vote: Source,
    pub(super) result: Register,
    /// Computes the result from how many threads voted true and how many arrived.
    pub(super) tally: fn(u32, u32) -> u32,
}

/// An instruction that takes many registers and may access memory. All sources are read before any
/// result is written.
pub(super) struct Compound {
    pub(super) address: Option<Address>,
    pub(super) sources: Vec<Source>,
    pub(super) results: Vec<Register>,
    /// Whether all lanes of the warp execute the instruction together, as `.sync.aligned` says.
    pub(super) is_warp_wide: bool,
    pub(super) execute: CompoundFn,
}

/// A call of a device function.
pub(super) struct Call {
    pub(super) function: Source,
    /// Where the caller wants each result.
    pub(super) results: Vec<Slot>,
    /// Where the caller has each argument.
    pub(super) arguments: Vec<Slot>,
}

/// Where a function keeps an argument, a parameter or a result.
#[derive(Clone)]
pub(super) enum Slot {
    /// A `.param` variable, at these bytes of the function's frame.
    InFrame(Range<usize>),
    /// A register or, for an argument, any other value.
    Value(Source),
}

/// What an instruction does.
pub(super) enum Operation {
    /// Computes registers from other values. All sources are read before any result is written.
    Compute {
        sources: Vec<Source>,
        results: Vec<(Register, LaneFn)>,
    },
    Load(Load),
    Store(Store),
    Atomic(Atomic),
    Fence(Scope),
    AsyncCopy(AsyncCopy),
    Mbarrier(Mbarrier),
    Compound(Compound),
    Collective(Collective),
    Barrier(Barrier),
    ArriveAtClusterBarrier,
    WaitAtClusterBarrier,
    /// `griddepcontrol.wait`.
    WaitForEarlierKernels,
    /// `griddepcontrol.launch_dependents`.
    StartLaterKernels,
    /// Jumps to `targets[index]`. A plain branch has one target.
    Branch {
        index: Source,
        targets: Vec<usize>,
    },
    Call(Call),
    Return,
    Exit,
    Trap,
    Sleep(Source),
    Nothing,
    /// Stops the launch, because the interpreter lacks what this text names.
    NotModelled(String),
}
