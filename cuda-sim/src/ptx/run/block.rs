//! One block: its warps take turns, and meet at barriers.

use super::warp::{State, Warp};
use super::{Context, Launch, Progress, coordinates};
use crate::ptx::program::WARP;
use crate::ptx::{Cause, Fault, POISON};

/// About how many instructions a block runs before others get a turn.
const SLICE: u64 = 20_000;

#[derive(Default)]
pub(super) struct Block {
    warps: Vec<Warp>,
    common: Common,
}

/// What a block's warps share.
#[derive(Default)]
pub(super) struct Common {
    pub(super) number: u64,
    pub(super) coordinates: [u64; 3],
    pub(super) memory: Vec<u8>,
    pub(super) barriers: [Arrivals; 16],
}

#[derive(Clone, Copy, Default)]
pub(super) struct Arrivals {
    pub(super) threads: u32,
    pub(super) ayes: u32,
    /// 0 for all that have not exited.
    pub(super) expected: u32,
}

impl Block {
    /// Makes block `number` of the grid, from an `earlier` one of the same launch if there is one.
    pub(super) fn start(earlier: Option<Self>, launch: &Launch, number: u64) -> Self {
        let mut block = earlier.unwrap_or_else(|| {
            let warps = launch.threads.iter().product::<u32>().div_ceil(WARP as u32);
            let warps = (0..warps).map(|number| Warp::new(launch, number)).collect();
            Self { warps, common: Common::default() }
        });
        block.warps.iter_mut().for_each(|warp| warp.start(launch));

        let bytes =
            launch.program.kernels[launch.kernel].dynamic_offset + launch.dynamic_shared_bytes;
        let common = &mut block.common;
        (common.number, common.coordinates) = (number, coordinates(number, launch.blocks));
        common.barriers = Default::default();
        common.memory.clear();
        common.memory.resize(bytes, POISON);
        block
    }

    pub(super) fn run(&mut self, context: &mut Context) -> Result<Progress, Fault> {
        let end = *context.now + SLICE;
        while *context.now < end {
            let before = *context.now;
            for index in 0..self.warps.len() {
                self.warps[index].run(&mut self.common, context)?;
                self.open_barriers(context);
            }
            if *context.now == before {
                return self.idle(context);
            }
        }
        Ok(Progress::PausedUntil(*context.now))
    }

    /// What becomes of a block in which nothing can run now.
    fn idle(&self, context: &Context) -> Result<Progress, Fault> {
        let paths =
            || self.warps.iter().flat_map(|warp| warp.paths.iter().map(move |path| (warp, path)));
        let wake = paths().filter_map(|(_, path)| match path.state {
            State::ReadyAt(time) => Some(time),
            _ => None,
        });
        match (wake.min(), paths().next()) {
            (Some(time), _) => Ok(Progress::PausedUntil(time)),
            (None, None) => Ok(Progress::Done),
            (None, Some((warp, path))) => {
                let cause = Cause::Undefined("waits for threads that never come");
                let lane = path.lanes.trailing_zeros() as usize;
                Err(warp.fault(&self.common, context, path.at, (lane, cause)))
            }
        }
    }

    fn open_barriers(&mut self, context: &Context) {
        for (number, arrivals) in self.common.barriers.iter_mut().enumerate() {
            if arrivals.threads == 0 {
                continue;
            }
            let alive = self.warps.iter().map(|warp| warp.alive.count_ones()).sum();
            let expected =
                if arrivals.expected == 0 { alive } else { arrivals.expected.min(alive) };
            if arrivals.threads >= expected {
                let arrivals = std::mem::take(arrivals);
                self.warps.iter_mut().for_each(|warp| warp.pass_barrier(context, number, arrivals));
            }
        }
    }
}
