//! Executes the instructions on barrier objects in shared memory, which `cuda::barrier` and
//! `cuda::pipeline` use.
//!
//! The object's bytes are opaque to a kernel, so its state is kept beside the block's memory.

use super::context::{Context, MbarrierState};
use super::spaces::{Run, Spaces};
use super::warp::{LaneFault, Path, Warp, select};
use crate::ptx::access::Access;
use crate::ptx::error::Cause;
use crate::ptx::memory_operation::{Mbarrier, MbarrierAction};
use crate::ptx::program::{Lanes, each_lane, window};
use crate::ptx::races::{Kind, Knowledge};

const OBJECT_SIZE: usize = 8;
/// The most arrivals that a phase can wait for.
const MAX_ARRIVALS: u32 = (1 << 20) - 1;

impl MbarrierState {
    /// Counts arrivals and copied bytes from threads that have this `knowledge`.
    fn advance(&mut self, arrivals: u32, bytes: i64, knowledge: &Knowledge) -> Result<(), Cause> {
        let too_many = Cause::Undefined("arrives at an mbarrier more often than it expects");
        self.pending = self.pending.checked_sub(arrivals).ok_or(too_many)?;
        self.pending_bytes -= bytes;
        self.phases.arrived.join(knowledge);
        if self.pending == 0 && self.pending_bytes == 0 {
            self.phase = self.phase.wrapping_add(1);
            self.pending = self.expected;
            self.phases.completed = self.phases.arrived.clone();
        }
        Ok(())
    }
}

impl Warp {
    pub(super) fn mbarrier(
        &mut self,
        &Mbarrier { ref address, action, operand, result }: &Mbarrier,
        lanes: u32,
        path: &mut Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let addresses = self.addresses(address, path, context);
        let operands = self.read(operand, path, context);
        let mut knowledge = Knowledge::default();
        if matches!(action, MbarrierAction::Arrive { .. } | MbarrierAction::CompleteBytes) {
            knowledge = context.release(self.number, self.widen(lanes));
        }
        let mut results = Lanes::default();
        let mut spaces = self.spaces(path, context);
        for lane in each_lane(lanes) {
            results[lane] =
                spaces.apply(action, lane, addresses[lane], operands[lane], &knowledge)?;
        }
        self.write(path.frame, result, lanes, &results);

        if matches!(action, MbarrierAction::Test { .. }) {
            let mut passed = select(lanes, &results, |result| result == 1);
            if passed != lanes {
                path.pause(*context.now);
            }
            // The lanes nearly always test the same object, and can then learn from it together.
            while let Some(first) = each_lane(passed).next() {
                let same = select(passed, &addresses, |address| address == addresses[first]);
                let object = &context.block().mbarriers[&window::split_shared(addresses[first]).1];
                context.acquire(self.number, self.widen(same), &object.phases.completed.clone());
                passed &= !same;
            }
        }
        Ok(())
    }
}

impl Spaces<'_, '_> {
    /// Checks an access of this `kind` to the object at `address`. Returns the rank of the object's
    /// block, and its offset.
    fn locate(
        &mut self,
        lane: usize,
        address: u64,
        kind: Kind,
    ) -> Result<(usize, usize), LaneFault> {
        if window::split(address).0 != window::SHARED {
            return Err((lane, Cause::Undefined("uses an mbarrier outside shared memory")));
        }
        let run = Run::single(lane, address, OBJECT_SIZE);
        self.bytes(run, Access::AtomicWrite)?;
        self.check(run, kind);
        Ok(window::split_shared(address))
    }

    /// Returns the state of the object at `address`.
    pub(super) fn mbarrier(
        &mut self,
        lane: usize,
        address: u64,
    ) -> Result<&mut MbarrierState, LaneFault> {
        let (rank, offset) = self.locate(lane, address, Kind::AtomicRead)?;
        let state = self.context.cluster.blocks[rank].mbarriers.get_mut(&offset);
        state.ok_or((lane, Cause::Undefined("uses an mbarrier that is not initialised")))
    }

    /// Carries out one lane's `action`, and returns its result.
    fn apply(
        &mut self,
        action: MbarrierAction,
        lane: usize,
        address: u64,
        operand: u64,
        knowledge: &Knowledge,
    ) -> Result<u64, LaneFault> {
        let count = operand as u32;
        let in_lane = |cause| (lane, cause);
        let (rank, offset) = window::split_shared(address);
        match action {
            MbarrierAction::Initialise => {
                if !(1..=MAX_ARRIVALS).contains(&count) {
                    return Err((
                        lane,
                        Cause::Undefined("initialises an mbarrier with an invalid count"),
                    ));
                }
                self.locate(lane, address, Kind::Rewrite)?;
                let state = MbarrierState { expected: count, pending: count, ..Default::default() };
                let old = self.context.cluster.blocks[rank].mbarriers.insert(offset, state);
                // Several threads may initialise an object in the same way.
                if old.is_none_or(|old| (old.phase, old.pending, old.expected) != (0, count, count))
                {
                    self.locate(lane, address, Kind::Write)?;
                }
            }
            // Every thread runs the destructor of a `cuda::barrier`, even while others still use
            // it.
            MbarrierAction::Invalidate => _ = self.locate(lane, address, Kind::AtomicRead)?,
            MbarrierAction::Arrive { drops, expects_bytes } => {
                let state = self.mbarrier(lane, address)?;
                let token = u64::from(state.phase) << 32 | u64::from(state.pending);
                let (arrivals, bytes) = if expects_bytes { (1, count) } else { (count, 0) };
                if drops {
                    state.expected = state.expected.saturating_sub(arrivals);
                }
                state.advance(arrivals, -i64::from(bytes), knowledge).map_err(in_lane)?;
                return Ok(token);
            }
            MbarrierAction::ExpectBytes => {
                self.mbarrier(lane, address)?.pending_bytes += i64::from(count);
            }
            MbarrierAction::CompleteBytes => {
                self.mbarrier(lane, address)?
                    .advance(0, count.into(), knowledge)
                    .map_err(in_lane)?;
            }
            MbarrierAction::Test { by_parity } => {
                self.mbarrier(lane, address)?;
                if rank != self.context.rank {
                    return Err((lane, Cause::Undefined("waits at an mbarrier of another block")));
                }
                for done in self.context.finish_copies_for(offset) {
                    let knowledge = self.context.release(done.warp, 1 << done.lane);
                    let (arrivals, bytes) = done.bulk_bytes.map_or((1, 0), |bytes| (0, bytes));
                    let state = self.mbarrier(lane, address)?;
                    state.advance(arrivals, bytes.into(), &knowledge).map_err(in_lane)?;
                }
                let phase = self.context.block().mbarriers[&offset].phase;
                let is_complete = if by_parity {
                    (phase ^ count) & 1 == 1
                } else {
                    u64::from(phase) != operand >> 32
                };
                return Ok(is_complete.into());
            }
        }
        Ok(0)
    }
}
