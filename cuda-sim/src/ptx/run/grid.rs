//! Runs the blocks of a grid.
//!
//! Blocks start in order, and normally one at a time. When the running blocks do not finish within
//! a time slice, the next block starts beside them, because they may be waiting for it.

use super::block::Block;
use super::context::{Context, Launch, Progress};
use crate::ptx::access::GlobalMemory;
use crate::ptx::error::Fault;

/// About how many instructions a grid runs before it pauses.
const TIME_SLICE: u64 = 50_000;
/// How many blocks can run on one SM at the same time.
const MAX_BLOCKS_PER_SM: usize = 2;

/// A kernel launch that is being executed.
pub(crate) struct Grid {
    launch: Launch,
    /// How many blocks have been started.
    started: u64,
    running: Vec<Block>,
    /// A finished block, whose buffers the next block reuses.
    spare: Option<Block>,
}

impl Grid {
    pub(crate) fn new(mut launch: Launch) -> Self {
        // The address of a shared variable is its offset, which depends on the kernel.
        let mut addresses = launch.addresses.to_vec();
        for &(variable, offset) in &launch.program.kernels[launch.kernel].shared {
            addresses[variable] = offset as u64;
        }
        launch.addresses = addresses.into();
        Self { launch, started: 0, running: Vec::new(), spare: None }
    }

    /// Runs the kernel for a time slice, and advances `now` by the time that this took. The slice
    /// can overrun, because every running block gets its turn before the time is checked.
    pub(crate) fn run(
        &mut self,
        memory: &mut dyn GlobalMemory,
        now: &mut u64,
    ) -> Result<Progress, Fault> {
        let launch = &self.launch;
        let end = *now + TIME_SLICE;
        let total: u64 = launch.blocks.iter().map(|&count| u64::from(count)).product();
        let max_running = launch.sm_count as usize * MAX_BLOCKS_PER_SM;
        let context = &mut Context { launch, memory, now };
        while *context.now < end {
            let running_before = self.running.len();
            let mut wake = u64::MAX;
            let mut index = 0;
            while let Some(block) = self.running.get_mut(index) {
                match block.run(context)? {
                    Progress::Done => self.spare = Some(self.running.remove(index)),
                    Progress::PausedUntil(time) => {
                        wake = wake.min(time);
                        index += 1;
                    }
                }
            }

            let none_finished = self.running.len() == running_before;
            let needs_another = none_finished && running_before < max_running;
            if self.started < total && (self.running.is_empty() || needs_another) {
                self.running.push(Block::start(self.spare.take(), launch, self.started));
                self.started += 1;
            } else if self.running.is_empty() {
                return Ok(Progress::Done);
            } else if wake > *context.now && none_finished {
                return Ok(Progress::PausedUntil(wake));
            }
        }
        Ok(Progress::PausedUntil(*context.now))
    }
}
