//! Runs one cluster. The warps of its blocks take turns, and wait for each other at barriers. In a
//! launch without clusters, each block is a cluster of its own.

use super::barriers::{release_barriers, release_cluster_barrier};
use super::context::{BlockState, ClusterState, Context, Copies, GridState, Phases};
use super::launch::{Launch, Progress, coordinates, volume};
use super::warp::{State, Warp};
use crate::ptx::access::{GlobalMemory, POISON};
use crate::ptx::error::{Cause, Fault};
use crate::ptx::program::window;
use crate::ptx::races::BlockOrder;

/// About how many instructions a cluster runs before the other clusters get to run.
const TIME_SLICE: u64 = 20_000;

pub(super) struct Cluster {
    /// The warps of each block.
    warps: Vec<Vec<Warp>>,
    state: ClusterState,
}

impl Cluster {
    /// Makes the buffers for a cluster of `launch`.
    pub(super) fn new(launch: &Launch) -> Box<Self> {
        let warp_count = launch.warps_per_block();
        let mut cluster = Box::new(Self { warps: Vec::new(), state: ClusterState::default() });
        for rank in 0..volume(launch.cluster()) {
            let mut addresses = launch.addresses.to_vec();
            for &(variable, offset) in &launch.kernel().shared {
                addresses[variable] = (rank << window::RANK_SHIFT) + offset as u64;
            }
            cluster.state.blocks.push(BlockState { addresses, ..BlockState::default() });
            cluster.state.orders.push(BlockOrder::default());
            cluster.warps.push((0..warp_count).map(|number| Warp::new(launch, number)).collect());
        }
        cluster
    }

    /// Starts cluster `number` of the grid. If the buffers have been used before, shared memory is
    /// poisoned again, but registers and local memory keep their values.
    pub(super) fn start(&mut self, launch: &Launch, number: u64, has_checks: bool) {
        let size = launch.cluster();
        let position = coordinates(number, launch.clusters());
        let [width, height, _] = launch.blocks.map(u64::from);
        self.state.published.clear();
        self.state.has_arrivals = false;
        self.state.barrier = Phases::default();
        for (rank, warps) in self.warps.iter_mut().enumerate() {
            let block = &mut self.state.blocks[rank];
            let within = coordinates(rank as u64, size);
            let [x, y, z] =
                [0, 1, 2].map(|axis| position[axis] * u64::from(size[axis]) + within[axis]);
            block.coordinates = [x, y, z];
            block.number = x + width * (y + height * z);
            block.alive = volume(launch.threads) as u32;
            block.memory.clear();
            block.memory.resize(launch.shared_bytes(), POISON);
            if std::mem::take(&mut block.used_barriers) != 0 {
                block.barriers = Default::default();
            }
            block.mbarriers.clear();
            block.copies = Copies::default();
            block.history.clear();
            block.marks.reset(if has_checks { launch.shared_bytes() } else { 0 });
            block.visitors.clear();
            self.state.orders[rank].reset(block.number, warps.len());
            warps.iter_mut().for_each(|warp| warp.start(launch));
        }
    }

    /// Runs the cluster for up to one time slice.
    pub(super) fn run(
        &mut self,
        launch: &Launch,
        memory: &mut dyn GlobalMemory,
        now: &mut u64,
        grid: &mut GridState,
    ) -> Result<Progress, Fault> {
        let end = *now + TIME_SLICE;
        let context = &mut Context { launch, memory, now, grid, cluster: &mut self.state, rank: 0 };
        while *context.now < end {
            let before = *context.now;
            for (rank, warps) in self.warps.iter_mut().enumerate() {
                context.rank = rank;
                for index in 0..warps.len() {
                    warps[index].run(context)?;
                    release_barriers(warps, context);
                }
            }
            release_cluster_barrier(&mut self.warps, context);
            if context.cluster.blocks.iter().all(|block| block.alive == 0) {
                return Ok(Progress::Done);
            }
            if *context.now == before {
                return wake_time(&self.warps, context).map(Progress::PausedUntil);
            }
        }
        Ok(Progress::PausedUntil(*context.now))
    }
}

/// Returns when a cluster in which no thread can run now can continue. Fails if it is deadlocked.
fn wake_time(blocks: &[Vec<Warp>], context: &mut Context) -> Result<u64, Fault> {
    let times =
        blocks.iter().flatten().flat_map(|warp| &warp.paths).filter_map(|path| {
            if let State::ReadyAt(time) = path.state { Some(time) } else { None }
        });
    times.min().ok_or_else(|| {
        let first_waiting = blocks.iter().enumerate().find_map(|(rank, warps)| {
            Some((rank, warps.iter().find(|warp| !warp.paths.is_empty())?))
        });
        let (rank, warp) = first_waiting.expect("a thread that has not exited is on a path");
        let path = &warp.paths[0];
        context.rank = rank;
        let cause = Cause::Undefined("waits for threads that never arrive");
        warp.fault(context, path.pc, (path.first_lane(), cause))
    })
}
