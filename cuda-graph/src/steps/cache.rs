//! The executables that a [`Steps`](super::Steps) keeps: one for each of the most recent paths.
//!
//! A *path* is one sequence of operations through the user's code. It is looked up by its capture's
//! `topology_hash`, and the entry is then checked against the step.

use std::num::NonZeroUsize;

use cuda_driver::Device;
use cuda_sys::Result;

use super::plan::Plan;
use super::planned::PlannedExecutable;
use super::whole::{WholeExecutable, WholeStep};
use crate::uses::Uses;

pub(super) struct ExecutableCache {
    limit: NonZeroUsize,
    /// The most recently used entry comes first.
    entries: Vec<CacheEntry>,
}

/// A cached executable is always updated before it is launched again, so it keeps no buffer alive.
struct CacheEntry {
    executable: StepExecutable,
    /// The topology hash of the step that last used the executable.
    topology_hash: u64,
    /// The modules of the executable's kernels. They must stay loaded, because an update compares
    /// the old kernels with the new ones.
    modules: Uses,
}

enum StepExecutable {
    Planned(Box<PlannedExecutable>),
    Whole(WholeExecutable),
}

impl ExecutableCache {
    pub(super) fn new(limit: NonZeroUsize) -> Self {
        Self { limit, entries: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Changes a cached executable to do what `plan` does, or else makes a new one. Also returns
    /// whether that has needed an instantiation. After an error, the executables of other paths are
    /// still cached.
    pub(super) fn prepare_planned(
        &mut self,
        device: &Device,
        topology_hash: u64,
        plan: &Plan,
    ) -> Result<(&mut PlannedExecutable, bool)> {
        let mut has_instantiated = true;
        let try_update = |executable: &mut StepExecutable| match executable {
            StepExecutable::Planned(planned) if planned.fits(plan) => {
                // SAFETY: the executable fits the plan, and its entry has kept its modules loaded.
                has_instantiated = unsafe { planned.prepare(device, plan) }?;
                Ok(true)
            }
            _ => Ok(false),
        };
        let create = || {
            let mut planned = Box::<PlannedExecutable>::default();
            // SAFETY: the executable is new.
            unsafe { planned.prepare(device, plan) }?;
            Ok(StepExecutable::Planned(planned))
        };
        self.move_to_front_or_insert(topology_hash, try_update, create)?;
        match &mut self.entries[0].executable {
            StepExecutable::Planned(planned) => Ok((planned, has_instantiated)),
            StepExecutable::Whole(_) => unreachable!("only a planned executable fits a plan"),
        }
    }

    /// Updates a cached executable to `step`, or else instantiates one. Also returns whether it is
    /// new.
    pub(super) fn whole_for(
        &mut self,
        topology_hash: u64,
        step: &WholeStep,
    ) -> Result<(&mut WholeExecutable, bool)> {
        let try_update = |executable: &mut StepExecutable| match executable {
            StepExecutable::Whole(whole) => whole.try_update(step),
            StepExecutable::Planned(_) => Ok(false),
        };
        let create = || WholeExecutable::new(step).map(StepExecutable::Whole);
        let is_new = self.move_to_front_or_insert(topology_hash, try_update, create)?;
        match &mut self.entries[0].executable {
            StepExecutable::Whole(whole) => Ok((whole, is_new)),
            StepExecutable::Planned(_) => unreachable!("a plan is never updated as a whole"),
        }
    }

    /// Keeps the modules among a step's `uses` loaded for the executable that was last returned,
    /// and releases the rest of `uses`. `has_launched` says whether the step was queued without an
    /// error.
    pub(super) fn keep_modules(&mut self, mut uses: Uses, has_launched: bool) {
        uses.keep_modules();
        let modules = &mut self.entries[0].modules;
        // After a failure, some of the executable's nodes may still have their old kernels.
        *modules = if has_launched { uses } else { Uses::union([&*modules, &uses]) };
    }

    /// Moves to the front the most recent entry with `topology_hash` for which `try_reuse` returns
    /// true. If there is none, inserts the result of `create` there, and evicts the oldest entry if
    /// the cache is full. Returns whether the front entry is new.
    fn move_to_front_or_insert(
        &mut self,
        topology_hash: u64,
        mut try_reuse: impl FnMut(&mut StepExecutable) -> Result<bool>,
        create: impl FnOnce() -> Result<StepExecutable>,
    ) -> Result<bool> {
        let last_position = self.limit.get() - 1;
        for (position, entry) in self.entries.iter_mut().enumerate() {
            // The entry that would be evicted is tried whatever its hash. It may differ only in its
            // kernels, which an update can change.
            let is_candidate = entry.topology_hash == topology_hash || position == last_position;
            if is_candidate && try_reuse(&mut entry.executable)? {
                entry.topology_hash = topology_hash;
                self.entries[..=position].rotate_right(1);
                return Ok(false);
            }
        }
        let executable = create()?;
        self.entries.truncate(last_position);
        self.entries.insert(0, CacheEntry { executable, topology_hash, modules: Uses::default() });
        Ok(true)
    }
}
