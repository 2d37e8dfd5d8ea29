//! Runs one block. Its warps take turns, and wait for each other at barriers.

use super::context::{BlockState, Context, Launch, Progress, coordinates};
use super::warp::{State, Warp};
use crate::ptx::access::POISON;
use crate::ptx::error::{Cause, Fault};
use crate::ptx::program::WARP_SIZE;

/// About how many instructions a block runs before the other blocks get to run.
const TIME_SLICE: u64 = 20_000;

#[derive(Default)]
pub(super) struct Block {
    warps: Vec<Warp>,
    state: BlockState,
}

impl Block {
    /// Starts block `number` of the grid. If there is an `earlier` block of the same launch, its
    /// buffers are reused. Shared memory is poisoned again, but registers and local memory keep
    /// their values.
    pub(super) fn start(earlier: Option<Self>, launch: &Launch, number: u64) -> Self {
        let mut block = earlier.unwrap_or_else(|| {
            let warps = launch.threads.iter().product::<u32>().div_ceil(WARP_SIZE as u32);
            let warps = (0..warps).map(|number| Warp::new(launch, number)).collect();
            Self { warps, state: BlockState::default() }
        });
        for warp in &mut block.warps {
            warp.start(launch);
        }

        let bytes =
            launch.program.kernels[launch.kernel].dynamic_offset + launch.dynamic_shared_bytes;
        let state = &mut block.state;
        state.number = number;
        state.coordinates = coordinates(number, launch.blocks);
        state.barriers = Default::default();
        state.memory.clear();
        state.memory.resize(bytes, POISON);
        block
    }

    /// Runs the block for up to one time slice.
    pub(super) fn run(&mut self, context: &mut Context) -> Result<Progress, Fault> {
        let end = *context.now + TIME_SLICE;
        while *context.now < end {
            let before = *context.now;
            for index in 0..self.warps.len() {
                self.warps[index].run(&mut self.state, context)?;
                self.release_barriers(context);
            }
            if *context.now == before {
                return self.progress_when_idle(context);
            }
        }
        Ok(Progress::PausedUntil(*context.now))
    }

    /// Decides what a block with no runnable thread is doing: sleeping, finished or deadlocked.
    fn progress_when_idle(&self, context: &Context) -> Result<Progress, Fault> {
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
                let cause = Cause::Undefined("waits for threads that never arrive");
                let lane = path.lanes.trailing_zeros() as usize;
                Err(warp.fault(&self.state, context, path.pc, (lane, cause)))
            }
        }
    }

    /// Releases the threads at each barrier where all expected threads have arrived.
    fn release_barriers(&mut self, context: &Context) {
        for (number, arrivals) in self.state.barriers.iter_mut().enumerate() {
            if arrivals.threads == 0 {
                continue;
            }
            let alive = self.warps.iter().map(|warp| warp.alive.count_ones()).sum();
            let expected =
                if arrivals.expected == 0 { alive } else { arrivals.expected.min(alive) };
            if arrivals.threads >= expected {
                let arrivals = std::mem::take(arrivals);
                for warp in &mut self.warps {
                    warp.pass_barrier(context, number, arrivals);
                }
            }
        }
    }
}
