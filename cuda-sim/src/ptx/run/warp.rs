//! The state of one warp: its registers, its local memory, and the paths into which its threads
//! have diverged.

use super::context::{BlockState, Context, Launch, coordinates};
use crate::ptx::access::POISON;
pub(super) use crate::ptx::compound::LaneFault;
use crate::ptx::error::Fault;
use crate::ptx::program::{Body, Lanes, Register, Source, Special, WARP_SIZE, each_lane, window};

/// What a path is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// The path can run from this time on.
    ReadyAt(u64),
    /// The path waits for other lanes at a shuffle or a vote.
    AtCollective,
    /// The path waits at the barrier with this number.
    AtBarrier(usize),
}

pub(super) const READY: State = State::ReadyAt(0);

/// One call of a function.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Frame {
    pub(super) function: usize,
    /// The index of the frame's first register in [`Warp::registers`].
    pub(super) first_register: usize,
    /// The offset of the frame in each lane's local memory.
    pub(super) first_byte: usize,
}

/// A set of lanes that are at the same instruction with the same call stack, and so run together.
#[derive(Clone)]
pub(super) struct Path {
    pub(super) lanes: u32,
    /// The index of the next instruction.
    pub(super) pc: usize,
    pub(super) frame: Frame,
    /// Each caller's call instruction and frame, outermost first.
    pub(super) callers: Vec<(usize, Frame)>,
    pub(super) state: State,
    /// Whether the path has used up a time slice, so that other paths go first.
    pub(super) has_yielded: bool,
}

impl Path {
    /// The call stack and the current instruction, by which paths are ordered.
    pub(super) fn position(&self) -> impl Iterator<Item = usize> {
        self.callers.iter().map(|&(pc, _)| pc).chain([self.pc])
    }

    /// Moves `lanes` to a path of their own.
    pub(super) fn split(&mut self, lanes: u32) -> Self {
        self.lanes &= !lanes;
        Self { lanes, ..self.clone() }
    }
}

pub(super) struct Warp {
    number: u32,
    /// Each thread's coordinates, by axis.
    threads: [Lanes; 3],
    /// The mask of the lanes that have not exited.
    pub(super) alive: u32,
    /// All paths except the one that is running.
    pub(super) paths: Vec<Path>,
    pub(super) registers: Vec<Lanes>,
    /// Each lane's local memory.
    pub(super) local: [Vec<u8>; WARP_SIZE],
    /// The values of the running instruction's sources.
    pub(super) inputs: [Lanes; 4],
    /// For each lane that waits at a collective, the mask of the lanes that it waits for.
    pub(super) member_masks: [u32; WARP_SIZE],
    /// For each lane that waits at a collective, the value that it contributed.
    pub(super) contributions: Lanes,
}

impl Warp {
    pub(super) fn new(launch: &Launch, number: u32) -> Self {
        let thread =
            |lane| coordinates(u64::from(number) * WARP_SIZE as u64 + lane as u64, launch.threads);
        Self {
            number,
            threads: [0, 1, 2].map(|axis| std::array::from_fn(|lane| thread(lane)[axis])),
            alive: 0,
            paths: Vec::new(),
            registers: Vec::new(),
            local: Default::default(),
            inputs: Default::default(),
            member_masks: Default::default(),
            contributions: Default::default(),
        }
    }

    /// Puts all of the warp's threads at the start of the kernel.
    pub(super) fn start(&mut self, launch: &Launch) {
        let function = launch.program.kernels[launch.kernel].function;
        let Body::Code(pc) = launch.program.functions[function].body else {
            unreachable!("a kernel has a body");
        };
        let threads = launch.threads.iter().product::<u32>() - self.number * WARP_SIZE as u32;
        // The last warp of a block may have fewer than 32 threads.
        let lanes = !u32::MAX.unbounded_shl(threads);
        let frame = Frame { function, first_register: 0, first_byte: 0 };
        self.alive = lanes;
        self.make_room(launch, frame);
        self.paths.push(Path {
            lanes,
            pc,
            frame,
            callers: vec![],
            state: READY,
            has_yielded: false,
        });
    }

    /// Grows the registers and the local memory so that `frame` fits. New bytes are poisoned.
    pub(super) fn make_room(&mut self, launch: &Launch, frame: Frame) {
        let function = &launch.program.functions[frame.function];
        let registers = frame.first_register + function.registers;
        let bytes = frame.first_byte + function.frame_bytes;
        if self.registers.len() < registers {
            self.registers.resize(registers, [u64::from_ne_bytes([POISON; 8]); WARP_SIZE]);
        }
        if self.local[0].len() < bytes {
            for memory in &mut self.local {
                memory.resize(bytes, POISON);
            }
        }
    }

    /// Adds the thread, the block and the line of the instruction at `pc` to a lane's fault.
    pub(super) fn fault(
        &self,
        block: &BlockState,
        context: &Context,
        pc: usize,
        (lane, cause): LaneFault,
    ) -> Fault {
        let thread = self.threads.map(|axis| axis[lane]);
        let block = block.coordinates;
        let line = context.launch.program.code[pc].line;
        let place = format!("thread {thread:?} of block {block:?}, at line {line} of the PTX");
        Fault { cause, place }
    }

    #[inline]
    pub(super) fn register_mut(&mut self, path: &Path, register: Register) -> &mut Lanes {
        &mut self.registers[path.frame.first_register + register]
    }

    /// Returns the value of `source` in every lane.
    #[inline]
    pub(super) fn read(
        &self,
        source: Source,
        path: &Path,
        block: &BlockState,
        context: &Context,
    ) -> Lanes {
        let launch = context.launch;
        // Sources that can differ between lanes return early.
        let value = match source {
            Source::Register(register) => {
                return self.registers[path.frame.first_register + register];
            }
            Source::Not(register) => {
                return self.registers[path.frame.first_register + register].map(|value| !value);
            }
            Source::Constant(value) => value,
            Source::Variable(index, offset) => launch.addresses[index].wrapping_add(offset),
            Source::Frame(offset) => window::LOCAL + path.frame.first_byte as u64 + offset,
            Source::Special(special) => match special {
                Special::ThreadIndex(axis) => return self.threads[axis],
                Special::OfLane(function) => {
                    return std::array::from_fn(|lane| function(lane as u32).into());
                }
                Special::BlockSize(axis) => launch.threads[axis].into(),
                Special::BlockIndex(axis) => block.coordinates[axis],
                Special::GridSize(axis) => launch.blocks[axis].into(),
                Special::WarpIndex => self.number.into(),
                Special::ActiveLanes => path.lanes.into(),
                Special::SmIndex => match &launch.partition {
                    Some(sms) => sms[block.number as usize % sms.len()].into(),
                    None => block.number % u64::from(launch.sm_count),
                },
                Special::SmCount => launch.sm_count.into(),
                Special::Time(shift) => *context.now >> shift,
                Special::DynamicSharedBytes => launch.dynamic_shared_bytes as u64,
            },
        };
        [value; WARP_SIZE]
    }
}

/// Returns the mask of those `lanes` whose value passes `test`.
#[inline]
pub(super) fn select(lanes: u32, values: &Lanes, test: impl Fn(u64) -> bool) -> u32 {
    each_lane(lanes).fold(0, |selected, lane| selected | u32::from(test(values[lane])) << lane)
}
