//! Queueing a graph on a stream as one operation that makes all of the graph's uses.
//!
//! [`ReplayedUses`] does this for an executable. The methods of [`Uses`] do it for a step, which
//! runs once.

use std::mem;

use cuda_driver::ext::stream::{CachedUse, MayWait, Op};
use cuda_driver::ext::uses::{ExternalEffect, Replay, Use, prepare_uses, revision};
use cuda_driver::{Stream, ext};
use cuda_sys::Result;

use super::set::Uses;

/// Names a replay in the error for a captured stream.
const REPLAYING: &str = "replaying a graph (use `Graph::embed`)";

impl Uses {
    /// Calls `launch`, which queues a step on `stream`.
    pub(crate) fn replay(
        &self,
        stream: &Stream,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.prepare(stream)?;
        self.check_validity(true)?;
        let uses: Vec<_> = self.iter().collect();
        // With an event right after the step, another stream that takes one of its results does not
        // have to wait for later steps too.
        let has_results = self.outputs.iter().any(|outputs| !outputs.allocated.is_empty());
        let op = Op::new(REPLAYING, &uses).checked().record_after(has_results);
        let op = op.may_wait(may_wait(uses.iter().copied()));
        ext::stream::enqueue(stream, op, || ext::device::enter(stream.device(), launch))?;
        self.note_writes(true);
        self.note_queued();
        Ok(())
    }

    /// Notes that all of the work has been queued. The buffers that it allocated now have their
    /// values, and later captures' buffers that share its bytes have lost theirs.
    fn note_queued(&self) {
        for outputs in &self.outputs {
            outputs.note_queued();
        }
    }

    /// Fails if the driver may not be called, or if a use clashes with a capture that this thread
    /// has open. Also brings the memory's ordering up to date with the exports to other libraries
    /// that have ended.
    fn prepare(&self, stream: &Stream) -> Result<()> {
        ext::base::check()?;
        if stream.is_captured() {
            // Queueing the replay fails, with a message that names the cause.
            return Ok(());
        }
        prepare_uses(Some(ext::ordering::stream_id(stream)), self.iter())
    }

    /// Fails if some buffer has moved, or lacks the values that the work expects.
    fn check_validity(&self, is_step: bool) -> Result<()> {
        // An earlier write by the same work has passed the check, and gives the buffer its values.
        let is_written_before = |index: usize, used: Use| {
            let is_same = |earlier: &Use| earlier.memory.identity() == used.memory.identity();
            self.iter().take(index).filter(is_same).any(|earlier| earlier.access.is_write())
        };
        self.with_replay(is_step, |replay| {
            let mut may_fail =
                self.iter().enumerate().filter(|(_, it)| it.memory.validity().is_some());
            may_fail.try_for_each(|(index, used)| match used.check_validity(Some(replay)) {
                Err(_) if is_written_before(index, used) => Ok(()),
                outcome => outcome,
            })
        })?;
        self.outputs.iter().try_for_each(|outputs| outputs.check_for_replay())
    }

    /// Notes that the work has passed [`check_validity`](Self::check_validity) and has been queued,
    /// so that other captures' buffers which it writes have values.
    fn note_writes(&self, is_step: bool) {
        self.with_replay(is_step, |replay| {
            self.iter().for_each(|used| used.note_queued(Some(replay)))
        });
    }

    /// Calls `visit` with the description of the work that a buffer's validity needs.
    fn with_replay<R>(&self, is_step: bool, visit: impl FnOnce(Replay) -> R) -> R {
        let includes = &|capture| self.outputs.iter().any(|outputs| outputs.capture() == capture);
        visit(Replay { includes, revision: self.revision, is_step })
    }
}

/// What a graph with `uses` may wait for. Callbacks, events and signals count as host memory, so
/// any use of host memory may be a node that waits.
fn may_wait<'a>(uses: impl Iterator<Item = Use<'a>>) -> MayWait {
    let of_host_use = |used: Use| match used.external_effect() {
        Some(ExternalEffect::SignalWait) => MayWait::ForSignal,
        _ => MayWait::ForHost,
    };
    uses.filter(|used| used.is_host_memory()).map(of_host_use).max().unwrap_or(MayWait::Never)
}

/// The [`Uses`] of a graph that is replayed many times. A [`CachedUse`] lets a replay skip the
/// memory that nothing else has used since the previous replay.
pub(crate) struct ReplayedUses {
    uses: Uses,
    may_wait: MayWait,
    /// The revision at which the memory last passed its validity check, or 0.
    checked_at: u64,
    /// `None` only while this is being dropped.
    cached: Option<CachedUse>,
}

impl ReplayedUses {
    pub(crate) fn new(uses: Uses) -> Self {
        let cached = Some(CachedUse::new(uses.entries.len()));
        Self { may_wait: may_wait(uses.iter()), checked_at: 0, cached, uses }
    }

    /// Calls `launch`, which queues the graph on `stream`.
    pub(crate) fn replay(
        &mut self,
        stream: &Stream,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.uses.prepare(stream)?;
        let now = revision();
        let needs_check = self.checked_at != now;
        if needs_check {
            self.uses.check_validity(false)?;
        }
        let uses_host_memory = self.may_wait != MayWait::Never;
        let op = Op::new(REPLAYING, &[]).may_wait(self.may_wait).record_after(uses_host_memory);
        let cached = self.cached.as_mut().expect("the cached use is taken only on drop");
        let launch = || ext::device::enter(stream.device(), launch);
        ext::stream::enqueue_cached(stream, op, cached, &self.uses.entries, launch)?;
        if needs_check {
            self.uses.note_writes(false);
            self.checked_at = now;
        }
        self.uses.note_queued();
        Ok(())
    }

    /// As [`Uses::note_queued`], for a replay that does not go through [`replay`](Self::replay).
    pub(crate) fn note_queued(&self) {
        self.uses.note_queued();
    }
}

impl Drop for ReplayedUses {
    fn drop(&mut self) {
        let uses = mem::take(&mut self.uses);
        if let Some(cached) = self.cached.take() {
            ext::base::clean_up(move || {
                // Naming all of `uses` moves it into the closure whole.
                let uses = uses;
                ext::stream::end_cached(cached, &uses.entries);
            });
        }
    }
}
