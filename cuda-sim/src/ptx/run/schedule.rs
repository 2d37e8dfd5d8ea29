//! Chooses which path of a warp runs next. A path is a set of lanes that run together.
//!
//! The path that is earliest in the code runs first, so that diverged paths merge again where their
//! branches join. A path that uses up a whole time slice yields to the others, because it may be
//! spinning on a lock that one of them holds.

use super::context::Context;
use super::warp::{Path, READY, State, Warp};
use crate::ptx::error::Fault;

/// How many instructions a warp runs before the other warps get to run.
const TIME_SLICE: u64 = 2_000;

impl Warp {
    /// Runs the warp until no path is ready, or for one time slice.
    pub(super) fn run(&mut self, context: &mut Context) -> Result<(), Fault> {
        let end = *context.now + TIME_SLICE;
        while let Some(mut path) = self.take_next(*context.now) {
            loop {
                *context.now += 1;
                let pc = path.pc;
                self.step(&mut path, context).map_err(|fault| self.fault(context, pc, fault))?;
                // The path keeps running unless it jumped, or caught up with another path.
                let can_continue = self.paths.is_empty()
                    || (path.pc == pc + 1 && self.paths.iter().all(|other| other.pc != path.pc));
                if path.lanes == 0 || path.state != READY || !can_continue || *context.now >= end {
                    break;
                }
            }
            path.has_yielded |= *context.now >= end;
            if path.lanes != 0 {
                self.paths.push(path);
            }
            self.complete_collectives(context);
            if *context.now >= end {
                break;
            }
        }
        Ok(())
    }

    /// Removes the path that runs next, merged with all other paths at the same position that
    /// are ready or are waiting to converge.
    fn take_next(&mut self, now: u64) -> Option<Path> {
        let is_ready = |path: &Path| matches!(path.state, State::ReadyAt(time) if time <= now);
        let ready = self.paths.iter().enumerate().filter(|(_, path)| is_ready(path));
        let (index, _) = ready.min_by(|(_, a), (_, b)| {
            a.has_yielded.cmp(&b.has_yielded).then_with(|| a.position().cmp(b.position()))
        })?;
        let mut path = self.paths.swap_remove(index);
        // If even the chosen path has yielded, then all ready paths have, and a new round begins.
        let is_new_round = std::mem::take(&mut path.has_yielded);
        path.state = READY;
        self.paths.retain_mut(|other| {
            other.has_yielded &= !is_new_round;
            let can_join = is_ready(other) || other.state == State::Converging;
            let joins = can_join && other.pc == path.pc && other.callers == path.callers;
            if joins {
                path.lanes |= other.lanes;
            }
            !joins
        });
        Some(path)
    }
}
