//! A PTX module in the decoded form that the interpreter runs.

use std::ffi::CString;
use std::ops::Range;

use super::access::Access;
use super::compound::CompoundFn;
pub(super) use super::compound::{Lanes, WARP_SIZE};
use super::types::Type;

/// Iterates over the numbers of the lanes whose bits are set in the mask `lanes`.
#[inline]
pub(super) fn each_lane(mut lanes: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize % WARP_SIZE);
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}

/// The parts of the generic address space that are not global memory. Each window has 4 GiB.
///
/// An address in the `.shared` state space is an offset into the shared window. Addresses in the
/// other state spaces are the same as their generic addresses.
pub(super) mod window {
    pub(in crate::ptx) const SHARED: u64 = 0xF100 << 48;
    pub(in crate::ptx) const LOCAL: u64 = 0xF200 << 48;
    pub(in crate::ptx) const PARAMETERS: u64 = 0xF300 << 48;
    pub(in crate::ptx) const FUNCTIONS: u64 = 0xF400 << 48;

    /// Splits `address` into the start of its window and the offset into that window. If the first
    /// part equals none of the constants above, the address is global.
    #[inline]
    pub(in crate::ptx) fn split(address: u64) -> (u64, u64) {
        (address >> 32 << 32, address & 0xFFFF_FFFF)
    }
}

/// A parsed PTX module.
#[derive(Default)]
pub(crate) struct Program {
    /// The compute capability that the module requires, as `10 * major + minor`.
    pub(crate) target: u32,
    pub(crate) variables: Vec<Variable>,
    pub(crate) kernels: Vec<Kernel>,
    pub(super) functions: Vec<Function>,
    /// The instructions of all functions, one function after another.
    pub(super) code: Vec<Instruction>,
}

/// Where a variable that is not part of a call frame is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StateSpace {
    Global,
    Constant,
    Shared,
    /// An `extern` shared array, whose size is given by the launch.
    DynamicShared,
    /// Shared memory that the driver sets aside for cooperative groups. It counts against no limit.
    ReservedShared,
}

/// A global, constant or shared variable.
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) space: StateSpace,
    pub(crate) size: usize,
    pub(crate) align: usize,
    pub(crate) is_managed: bool,
    /// The initial values of the first elements. Each is a constant or the address of a variable.
    pub(super) initial: Vec<Source>,
    pub(super) element_size: usize,
}

impl Variable {
    /// Returns the bytes that the variable starts with, given the address of every variable. Any
    /// bytes of the variable after those are zero.
    pub(crate) fn initial_bytes(&self, addresses: &[u64]) -> Vec<u8> {
        let values = self.initial.iter().map(|source| match *source {
            Source::Variable(index, offset) => addresses[index].wrapping_add(offset),
            Source::Constant(value) => value,
            _ => unreachable!("the parser makes no other initial value"),
        });
        values.flat_map(|value| value.to_le_bytes().into_iter().take(self.element_size)).collect()
    }
}

/// An entry point of the module.
pub(crate) struct Kernel {
    pub(crate) name: CString,
    /// Where each parameter lies in the parameter bytes of a launch.
    pub(crate) parameters: Vec<Range<usize>>,
    /// The limit on threads per block that `__launch_bounds__` sets.
    pub(crate) max_threads: Option<u64>,
    pub(crate) static_shared_bytes: usize,
    /// The offset in a block's shared memory at which the dynamic part starts.
    pub(super) dynamic_offset: usize,
    /// The index and the offset in shared memory of each shared variable that the kernel can use.
    pub(super) shared: Vec<(usize, usize)>,
    /// The index of the kernel's code in [`Program::functions`].
    pub(super) function: usize,
}

/// A device function, or the code of a kernel.
pub(super) struct Function {
    pub(super) name: String,
    /// Where each result lies in the function's frame.
    pub(super) results: Vec<Range<usize>>,
    /// Where each parameter lies in the function's frame.
    pub(super) parameters: Vec<Range<usize>>,
    /// The size of the frame, which holds results, parameters and local variables.
    pub(super) frame_bytes: usize,
    /// The number of registers that the function uses.
    pub(super) registers: usize,
    pub(super) body: Body,
    /// The indices of the variables that the function mentions.
    pub(super) variables: Vec<usize>,
    /// The indices of the functions that it calls or takes the address of.
    pub(super) callees: Vec<usize>,
    /// Whether the function makes a call through a pointer.
    pub(super) calls_pointers: bool,
}

/// What runs when a function is called.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Body {
    /// The function is declared but not defined.
    Missing,
    /// PTX code, which starts at this index in [`Program::code`].
    Code(usize),
    /// The built-in `vprintf`.
    Print,
    /// The built-in `__assertfail`.
    FailAssertion,
    /// The built-in `cudaGraphSetConditional`.
    SetCondition,
    /// The built-in `cudaGraphKernelNodeSetParam`.
    SetNodeParameter,
}

/// The number of a register within its function. A warp stores one [`Lanes`] for each register.
pub(super) type Register = usize;

/// Where the value of an operand comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Register(Register),
    /// The negation of a predicate register.
    Not(Register),
    Constant(u64),
    Special(Special),
    /// The address of the variable with this index, plus an offset.
    Variable(usize, u64),
    /// The address of the byte at this offset in the current frame.
    Frame(u64),
}

/// A special register. A `usize` is an axis: 0 for x, 1 for y and 2 for z.
#[derive(Clone, Copy, Debug)]
pub(super) enum Special {
    ThreadIndex(usize),
    BlockSize(usize),
    BlockIndex(usize),
    GridSize(usize),
    /// A function of the lane's number, such as `%laneid` or `%lanemask_lt`.
    OfLane(fn(u32) -> u32),
    WarpIndex,
    ActiveLanes,
    SmIndex,
    SmCount,
    /// The time in nanoseconds, shifted right by this many bits.
    Time(u32),
    DynamicSharedBytes,
}

pub(super) struct Instruction {
    /// The predicate that selects which lanes execute the instruction.
    pub(super) guard: Option<Source>,
    pub(super) operation: Operation,
    /// The line in the PTX text, for reports.
    pub(super) line: u32,
}

/// Computes a register from up to four sources, for the lanes in a mask.
pub(super) type LaneFn = Box<dyn Fn(&[Lanes; 4], u32, &mut Lanes) + Send + Sync>;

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

/// Computes the new value of an atomic operation from the old value and two operands.
pub(super) type AtomicFn = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

/// A memory operand, `[base + offset]`.
pub(super) struct Address {
    pub(super) base: Source,
    pub(super) offset: u64,
    pub(super) is_shared: bool,
}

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
    /// Where each result goes in the caller's frame.
    pub(super) results: Vec<Range<usize>>,
    /// Where each argument lies in the caller's frame.
    pub(super) arguments: Vec<Range<usize>>,
}

/// What an instruction does.
pub(super) enum Operation {
    /// Computes registers from other values. All sources are read before any result is written.
    Compute {
        sources: Vec<Source>,
        results: Vec<(Register, LaneFn)>,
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
        update: AtomicFn,
        old: Register,
    },
    Compound(Compound),
    Collective(Collective),
    Barrier(Barrier),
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
