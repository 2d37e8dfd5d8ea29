//! One warp: its registers, and the paths into which its threads have diverged.
//!
//! The path that is furthest back in the code runs first, so paths meet again where their branches
//! join. One that runs for long gives way, since it may be spinning on a lock that another holds.

use super::block::Common;
use super::{Context, Launch, coordinates};
use crate::ptx::program::{Body, Lanes, Register, Source, Special, WARP, each, window};
use crate::ptx::{Cause, Fault, POISON};

/// How many instructions a warp runs before others get a turn.
const SLICE: u64 = 2_000;

/// A lane that cannot go on, and why.
pub(super) type Stop = (usize, Cause);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    ReadyAt(u64),
    /// At a shuffle or a vote.
    Meeting,
    AtBarrier(usize),
}

pub(super) const READY: State = State::ReadyAt(0);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Frame {
    pub(super) function: usize,
    /// Where its registers and its local memory start.
    pub(super) first_row: usize,
    pub(super) first_byte: usize,
}

/// Lanes that are at the same instruction, by the same calls.
#[derive(Clone)]
pub(super) struct Path {
    pub(super) lanes: u32,
    pub(super) at: usize,
    pub(super) frame: Frame,
    /// Each caller's call instruction and frame, outermost first.
    pub(super) callers: Vec<(usize, Frame)>,
    pub(super) state: State,
    has_given_way: bool,
}

impl Path {
    fn position(&self) -> impl Iterator<Item = usize> {
        self.callers.iter().map(|&(at, _)| at).chain([self.at])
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
    pub(super) alive: u32,
    /// All but the one that is running.
    pub(super) paths: Vec<Path>,
    pub(super) registers: Vec<Lanes>,
    pub(super) local: [Vec<u8>; WARP],
    /// The sources of the running instruction.
    pub(super) inputs: [Lanes; 4],
    /// For each lane that is meeting: whom it waits for, and what it brought.
    pub(super) awaited: [u32; WARP],
    pub(super) brought: Lanes,
}

impl Warp {
    pub(super) fn new(launch: &Launch, number: u32) -> Self {
        let thread =
            |lane| coordinates(u64::from(number) * WARP as u64 + lane as u64, launch.threads);
        Self {
            number,
            threads: [0, 1, 2].map(|axis| std::array::from_fn(|lane| thread(lane)[axis])),
            alive: 0,
            paths: Vec::new(),
            registers: Vec::new(),
            local: Default::default(),
            inputs: Default::default(),
            awaited: Default::default(),
            brought: Default::default(),
        }
    }

    pub(super) fn start(&mut self, launch: &Launch) {
        let function = launch.program.kernels[launch.kernel].function;
        let Body::Code(at) = launch.program.functions[function].body else {
            unreachable!("a kernel has a body");
        };
        let threads = launch.threads.iter().product::<u32>() - self.number * WARP as u32;
        let (lanes, frame) =
            (!u32::MAX.unbounded_shl(threads), Frame { function, first_row: 0, first_byte: 0 });
        self.alive = lanes;
        self.make_room(launch, frame);
        self.paths.push(Path {
            lanes,
            at,
            frame,
            callers: vec![],
            state: READY,
            has_given_way: false,
        });
    }

    pub(super) fn make_room(&mut self, launch: &Launch, frame: Frame) {
        let function = &launch.program.functions[frame.function];
        let (rows, bytes) =
            (frame.first_row + function.registers, frame.first_byte + function.frame_bytes);
        if self.registers.len() < rows {
            self.registers.resize(rows, [u64::from_ne_bytes([POISON; 8]); WARP]);
        }
        if self.local[0].len() < bytes {
            self.local.iter_mut().for_each(|memory| memory.resize(bytes, POISON));
        }
    }

    pub(super) fn run(&mut self, block: &mut Common, context: &mut Context) -> Result<(), Fault> {
        let end = *context.now + SLICE;
        while let Some(mut path) = self.take_next(*context.now) {
            loop {
                *context.now += 1;
                let at = path.at;
                self.step(&mut path, block, context)
                    .map_err(|stop| self.fault(block, context, at, stop))?;
                // It goes on while there is no reason to look at the others.
                let is_alone = self.paths.is_empty()
                    || (path.at == at + 1 && self.paths.iter().all(|other| other.at != path.at));
                if path.lanes == 0 || path.state != READY || !is_alone || *context.now >= end {
                    break;
                }
            }
            path.has_given_way |= *context.now >= end;
            if path.lanes != 0 {
                self.paths.push(path);
            }
            self.hold_meetings(block, context);
            if *context.now >= end {
                break;
            }
        }
        Ok(())
    }

    /// Takes out the path that is to run, joined with all that are ready at the same place.
    fn take_next(&mut self, now: u64) -> Option<Path> {
        let is_ready = |path: &Path| matches!(path.state, State::ReadyAt(time) if time <= now);
        let ready = self.paths.iter().enumerate().filter(|(_, path)| is_ready(path));
        let (index, _) = ready.min_by(|(_, a), (_, b)| {
            a.has_given_way.cmp(&b.has_given_way).then_with(|| a.position().cmp(b.position()))
        })?;
        let mut path = self.paths.swap_remove(index);
        let have_all_given_way = std::mem::take(&mut path.has_given_way);
        path.state = READY;
        self.paths.retain_mut(|other| {
            other.has_given_way &= !have_all_given_way;
            let joins = is_ready(other) && other.at == path.at && other.callers == path.callers;
            path.lanes |= if joins { other.lanes } else { 0 };
            !joins
        });
        Some(path)
    }

    pub(super) fn fault(&self, block: &Common, context: &Context, at: usize, stop: Stop) -> Fault {
        let (thread, line) =
            (self.threads.map(|axis| axis[stop.0]), context.launch.program.code[at].line);
        let place = format!(
            "thread {thread:?} of block {:?}, at line {line} of the PTX",
            block.coordinates
        );
        Fault { cause: stop.1, place }
    }

    #[inline]
    pub(super) fn row(&mut self, path: &Path, register: Register) -> &mut Lanes {
        &mut self.registers[path.frame.first_row + register]
    }

    #[inline]
    pub(super) fn read(
        &self,
        source: Source,
        path: &Path,
        block: &Common,
        context: &Context,
    ) -> Lanes {
        let launch = context.launch;
        [match source {
            Source::Register(row) => return self.registers[path.frame.first_row + row],
            Source::Not(row) => {
                return self.registers[path.frame.first_row + row].map(|value| !value);
            }
            Source::Constant(value) => value,
            Source::Variable(index, offset) => launch.addresses[index].wrapping_add(offset),
            Source::Frame(offset) => window::LOCAL + path.frame.first_byte as u64 + offset,
            Source::Special(special) => match special {
                Special::Thread(axis) => return self.threads[axis],
                Special::OfLane(of) => return std::array::from_fn(|lane| of(lane as u32).into()),
                Special::Threads(axis) => launch.threads[axis].into(),
                Special::Block(axis) => block.coordinates[axis],
                Special::Blocks(axis) => launch.blocks[axis].into(),
                Special::Warp => self.number.into(),
                Special::ActiveLanes => path.lanes.into(),
                Special::Processor => match &launch.partition {
                    Some(sms) => sms[block.number as usize % sms.len()].into(),
                    None => block.number % u64::from(launch.processors),
                },
                Special::Processors => launch.processors.into(),
                Special::Time(shift) => *context.now >> shift,
                Special::DynamicSharedBytes => launch.dynamic_shared_bytes as u64,
            },
        }; WARP]
    }
}

/// Those of `lanes` whose value passes `test`.
#[inline]
pub(super) fn select(lanes: u32, values: &Lanes, test: impl Fn(u64) -> bool) -> u32 {
    each(lanes).fold(0, |selected, lane| selected | u32::from(test(values[lane])) << lane)
}
