//! Running a grid, a slice at a time, so that it can wait for other streams and for the host.
//!
//! Blocks start in order. The next one starts beside those that are running only when they take
//! long, since they may be waiting for it.

mod block;
mod builtin;
mod calls;
mod meeting;
mod spaces;
mod step;
mod warp;

use std::sync::{Arc, Mutex};

use self::block::Block;
use super::{Access, Fault, Program};

/// About how many instructions a grid runs before it pauses.
const SLICE: u64 = 50_000;
const BLOCKS_PER_PROCESSOR: usize = 2;

/// Global memory.
pub(crate) trait Memory {
    /// The `size` bytes at `address`, which is a multiple of that. None stops the kernel.
    fn reach(&mut self, address: u64, size: usize, access: Access) -> Option<&mut [u8]>;
}

/// The values of the conditional handles of one launch of a graph, which count from 1.
pub(crate) type Conditions = Arc<Mutex<Vec<u32>>>;

#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) program: Arc<Program>,
    pub(crate) kernel: usize,
    /// The address of each of the program's variables. Those of shared ones are ignored.
    pub(crate) addresses: Arc<[u64]>,
    pub(crate) blocks: [u32; 3],
    pub(crate) threads: [u32; 3],
    pub(crate) dynamic_shared_bytes: usize,
    pub(crate) parameters: Vec<u8>,
    pub(crate) conditions: Option<Conditions>,
    pub(crate) processors: u32,
    /// Those that it runs on, unless that is all.
    pub(crate) partition: Option<Arc<[u32]>>,
}

pub(crate) enum Progress {
    Done,
    /// It has more to do from this time on.
    PausedUntil(u64),
}

/// What every instruction of a launch can see.
struct Context<'a> {
    launch: &'a Launch,
    memory: &'a mut dyn Memory,
    /// Nanoseconds. An instruction takes one.
    now: &'a mut u64,
}

pub(crate) struct Grid {
    launch: Launch,
    started: u64,
    running: Vec<Block>,
    /// A finished block, whose buffers the next one takes over.
    spare: Option<Block>,
}

impl Grid {
    pub(crate) fn new(mut launch: Launch) -> Self {
        let mut addresses = launch.addresses.to_vec();
        for &(variable, offset) in &launch.program.kernels[launch.kernel].shared {
            addresses[variable] = offset as u64;
        }
        launch.addresses = addresses.into();
        Self { launch, started: 0, running: Vec::new(), spare: None }
    }

    pub(crate) fn run(
        &mut self,
        memory: &mut dyn Memory,
        now: &mut u64,
    ) -> Result<Progress, Fault> {
        let (launch, end) = (&self.launch, *now + SLICE);
        let total: u64 = launch.blocks.iter().map(|&count| u64::from(count)).product();
        let most = launch.processors as usize * BLOCKS_PER_PROCESSOR;
        let context = &mut Context { launch, memory, now };
        while *context.now < end {
            let (mut wake, count) = (u64::MAX, self.running.len());
            let mut at = 0;
            while let Some(block) = self.running.get_mut(at) {
                match block.run(context)? {
                    Progress::Done => self.spare = Some(self.running.remove(at)),
                    Progress::PausedUntil(time) => (wake, at) = (wake.min(time), at + 1),
                }
            }

            let is_stalled = self.running.len() == count && count < most;
            if self.started < total && (self.running.is_empty() || is_stalled) {
                self.running.push(Block::start(self.spare.take(), launch, self.started));
                self.started += 1;
            } else if self.running.is_empty() {
                return Ok(Progress::Done);
            } else if wake > *context.now && self.running.len() == count {
                return Ok(Progress::PausedUntil(wake));
            }
        }
        Ok(Progress::PausedUntil(*context.now))
    }
}

/// The coordinates of item number `index` in a box of this `size`.
fn coordinates(index: u64, size: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = size.map(u64::from);
    [index % x, index / x % y, index / x / y]
}
