//! Decoded PTX.

use std::ffi::CString;
use std::fmt;
use std::ops::Range;

use super::types::Type;

pub(super) const WARP: usize = 32;

/// A value for each thread of a warp.
pub(super) type Lanes = [u64; WARP];

/// The lanes whose bits are set.
#[inline]
pub(super) fn each(mut lanes: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize % WARP);
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}

/// Where the spaces that are not global memory lie among generic addresses, 4 GiB each. A shared
/// address is an offset into its window. The others are generic as they are.
pub(super) mod window {
    pub(in crate::ptx) const SHARED: u64 = 0xF100 << 48;
    pub(in crate::ptx) const LOCAL: u64 = 0xF200 << 48;
    pub(in crate::ptx) const PARAMETERS: u64 = 0xF300 << 48;
    pub(in crate::ptx) const FUNCTIONS: u64 = 0xF400 << 48;

    /// The window, if `address` is in one, and the offset into it.
    #[inline]
    pub(in crate::ptx) fn split(address: u64) -> (u64, u64) {
        (address >> 32 << 32, address & 0xFFFF_FFFF)
    }
}

/// One module.
#[derive(Default)]
pub(crate) struct Program {
    /// The compute capability that it asks for, as `10 * major + minor`.
    pub(crate) target: u32,
    pub(crate) variables: Vec<Variable>,
    pub(crate) kernels: Vec<Kernel>,
    pub(super) functions: Vec<Function>,
    pub(super) code: Vec<Instruction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Space {
    Global,
    Constant,
    Shared,
    /// The `extern` array that a launch sizes.
    DynamicShared,
    /// Shared memory that the driver sets aside for cooperative groups. It counts against no limit.
    ReservedShared,
}

pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) space: Space,
    pub(crate) size: usize,
    pub(crate) align: usize,
    pub(crate) is_managed: bool,
    /// Its first elements, of `element` bytes each: constants, and addresses of variables.
    pub(super) initial: Vec<Source>,
    pub(super) element: usize,
}

impl Variable {
    /// Its first bytes, given the address of each variable. The rest are zeros.
    pub(crate) fn initial_bytes(&self, addresses: &[u64]) -> Vec<u8> {
        let values = self.initial.iter().map(|source| match *source {
            Source::Variable(index, offset) => addresses[index].wrapping_add(offset),
            Source::Constant(value) => value,
            _ => unreachable!("the parser makes no other initial value"),
        });
        values.flat_map(|value| value.to_le_bytes().into_iter().take(self.element)).collect()
    }
}

pub(crate) struct Kernel {
    pub(crate) name: CString,
    /// Where each lies among the bytes of a launch.
    pub(crate) parameters: Vec<Range<usize>>,
    /// From `__launch_bounds__`.
    pub(crate) most_threads: Option<u64>,
    pub(crate) static_shared_bytes: usize,
    /// Where dynamic shared memory starts.
    pub(super) dynamic_offset: usize,
    /// The shared variables that it can reach, each with its offset.
    pub(super) shared: Vec<(usize, usize)>,
    pub(super) function: usize,
}

pub(super) struct Function {
    pub(super) name: String,
    /// Where these lie in its frame, which also holds its local variables.
    pub(super) results: Vec<Range<usize>>,
    pub(super) parameters: Vec<Range<usize>>,
    pub(super) frame_bytes: usize,
    pub(super) registers: usize,
    pub(super) body: Body,
    /// The variables and functions that it names.
    pub(super) variables: Vec<usize>,
    pub(super) callees: Vec<usize>,
    pub(super) calls_pointers: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Body {
    Missing,
    /// The index of its first instruction.
    Code(usize),
    Print,
    FailAssertion,
    SetCondition,
}

/// A row of a function's registers.
pub(super) type Register = usize;

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Register(Register),
    /// The opposite of a predicate.
    Not(Register),
    Constant(u64),
    Special(Special),
    /// A variable's address, plus an offset.
    Variable(usize, u64),
    /// The address of an offset into the function's frame.
    Frame(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Special {
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    /// Some function of the lane's number.
    OfLane(fn(u32) -> u32),
    Warp,
    ActiveLanes,
    Processor,
    Processors,
    /// Nanoseconds, shifted right.
    Time(u32),
    DynamicSharedBytes,
}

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

pub(super) struct Instruction {
    pub(super) guard: Option<Source>,
    pub(super) operation: Operation,
    pub(super) line: u32,
}

/// Sets the given lanes of a register from up to four sources.
pub(super) type Lanewise = Box<dyn Fn(&[Lanes; 4], u32, &mut Lanes) + Send + Sync>;

pub(super) fn lanewise(compute: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Lanewise {
    Box::new(move |[a, b, c, d], lanes, result| {
        for lane in each(lanes) {
            result[lane] = compute([a[lane], b[lane], c[lane], d[lane]]);
        }
    })
}

/// What one lane sees when the lanes of a shuffle or a vote have met.
pub(super) struct Meeting<'a> {
    pub(super) lane: usize,
    pub(super) members: u32,
    /// What each member brought.
    pub(super) values: &'a Lanes,
    /// This lane's further operands.
    pub(super) operands: [u64; 2],
}

pub(super) type Conclusion = Box<dyn Fn(&Meeting) -> u64 + Send + Sync>;

/// An atomic's new value, from the old one and two operands.
pub(super) type Update = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub(super) struct Address {
    pub(super) base: Source,
    pub(super) offset: u64,
    pub(super) is_shared: bool,
}

pub(super) struct Collective {
    pub(super) members: Source,
    pub(super) value: Source,
    pub(super) operands: [Source; 2],
    pub(super) results: Vec<(Register, Conclusion)>,
}

pub(super) struct Barrier {
    pub(super) number: Source,
    /// How many threads it waits for, or 0 for the whole block.
    pub(super) threads: Source,
    /// False for `bar.arrive`.
    pub(super) waits: bool,
    pub(super) vote: Source,
    pub(super) result: Register,
    /// The result, from how many threads voted true and how many came.
    pub(super) tally: fn(u32, u32) -> u32,
}

pub(super) struct Call {
    pub(super) function: Source,
    /// Where these lie in the caller's frame.
    pub(super) results: Vec<Range<usize>>,
    pub(super) arguments: Vec<Range<usize>>,
}

pub(super) enum Operation {
    /// All sources are read before any result is written.
    Compute {
        sources: Vec<Source>,
        results: Vec<(Register, Lanewise)>,
    },
    Load {
        address: Address,
        element: Type,
        access: Access,
        results: Vec<Register>,
    },
    Store {
        address: Address,
        element: Type,
        access: Access,
        values: Vec<Source>,
    },
    Atomic {
        address: Address,
        element: Type,
        operands: [Source; 2],
        update: Update,
        old: Register,
    },
    Collective(Collective),
    Barrier(Barrier),
    /// Goes to the target that `index` picks.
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
}
