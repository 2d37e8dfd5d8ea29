//! What a graph keeps alive, and how a replay stands in for its work.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::Outputs;
use crate::foreign::note_ended_exports;
use crate::memory::{Allocation, Replay, Role, Use, keep_for_node, revision};
use crate::ordering::{Access, Lease, Turn};
use crate::stream::captured;
use crate::{Device, DeviceSlice, Pod, Result, Stream, process, reclaim};

const REPLAYING: &str = "replaying a graph (use `Graph::embed`)";

/// Allocations, modules, callbacks and events that some work uses, kept alive. Dropping it may
/// block, and may drop a user's closure, so hold no lock then.
#[derive(Clone)]
pub struct Uses {
    pub(super) entries: Vec<(Allocation, Access)>,
    /// Those of the captures that the work is from, in the order in which they last run.
    pub(super) outputs: Vec<Arc<Outputs>>,
    /// The [`revision`] at which the oldest of the work was described.
    revision: u64,
}

impl Default for Uses {
    fn default() -> Self {
        Self { entries: Vec::new(), outputs: Vec::new(), revision: u64::MAX }
    }
}

/// Asks whether an allocation is a module.
pub(crate) struct IsModule(pub(crate) bool);

impl Uses {
    /// Of a node that waits for or wakes something outside its graph. Keeps `thing` until the work
    /// has finished.
    pub(crate) fn keeping(thing: impl Send + Sync + 'static, role: Role) -> Self {
        Self::from_entries(vec![(keep_for_node(thing, role), Access::Read)])
    }

    pub(crate) fn of(uses: &[Use]) -> Self {
        Self::from_entries(uses.iter().map(|used| (used.memory.retain(), used.access)).collect())
    }

    pub(super) fn with_capacity(count: usize) -> Self {
        Self { entries: Vec::with_capacity(count), ..Self::default() }
    }

    /// Notes that all of its work has been described by now.
    pub(super) fn seal(&mut self) {
        self.revision = self.revision.min(revision());
    }

    /// Says that its memory never moves or grows, so that its age is not to count in a
    /// [`union`](Self::union).
    pub fn ignore_age(&mut self) {
        self.revision = u64::MAX;
    }

    pub(super) fn from_entries(entries: Vec<(Allocation, Access)>) -> Self {
        Self { entries, outputs: Vec::new(), revision: revision() }
    }

    #[inline]
    pub(crate) fn push(&mut self, used: Use) {
        self.entries.push((used.memory.retain(), used.access));
    }

    /// Notes that its work includes the graphs of `other`. The caller sees to their memory.
    pub(super) fn include_graphs_of(&mut self, other: &Self) {
        self.revision = self.revision.min(other.revision);
        for outputs in &other.outputs {
            self.outputs.retain(|known| !Arc::ptr_eq(known, outputs));
            self.outputs.push(outputs.clone());
        }
    }

    /// Of work that writes `to`, and reads `from`.
    pub fn of_slices<T: Pod>(to: &mut DeviceSlice<T>, from: Option<&DeviceSlice<T>>) -> Self {
        let from = from.map(|from| from.used(Access::Read));
        Self::of(&Vec::from_iter(from.into_iter().chain([to.used(Access::Write)])))
    }

    /// Each allocation of `all` once, with its strongest access.
    pub fn union<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let all = Vec::from_iter(all);
        let mut uses = Vec::from_iter(all.iter().flat_map(|each| each.iter()));
        uses.sort_unstable_by_key(|used| (used.memory.identity(), used.access == Access::Read));
        uses.dedup_by_key(|used| used.memory.identity());
        let mut union = Self::of(&uses);
        all.iter().for_each(|each| union.include_graphs_of(each));
        union
    }

    /// For each use, a number that is the same for all that may overlap it, and whether it writes.
    pub fn accesses(&self) -> impl Iterator<Item = (usize, bool)> {
        self.iter().map(|used| (used.memory.whole().identity(), used.access == Access::Write))
    }

    /// Fails unless a graph of `device` can have the work, in a conditional's body if `is_in_body`.
    pub fn check(&self, device: &Device, is_in_body: bool) -> Result<()> {
        if is_in_body {
            self.check_outputs_for_body()?;
        }
        self.iter().try_for_each(|used| {
            super::check_use(used, is_in_body).and_then(|()| used.check_reach(device))
        })
    }

    pub(super) fn check_outputs_for_body(&self) -> Result<()> {
        self.outputs.iter().try_for_each(|outputs| outputs.check_for_body())
    }

    /// As [`check`](Self::check), for the source and the target of a copy, which need less reach.
    pub fn check_copy(&self, device: &Device) -> Result<()> {
        self.iter().try_for_each(|used| super::check_use(used, false))?;
        crate::copy::check_path_for_graph(device, self.get(0), self.get(1))
    }

    /// Lets go of all but the modules.
    pub fn keep_modules(&mut self) {
        let mut last = 0;
        self.outputs.clear();
        self.entries.retain(|(allocation, _)| {
            let mut question = IsModule(false);
            allocation.borrow().owner().answer(&mut question);
            let identity = allocation.borrow().identity();
            question.0 && mem::replace(&mut last, identity) != identity
        });
    }

    /// Calls `launch`, which queues a step on `stream`, as a use of all of it.
    pub fn replay(&self, stream: &Stream, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check_for_step(stream)?;
        self.replay_part(stream, [0..self.count(), 0..0], launch)?;
        self.note_queued();
        Ok(())
    }

    /// Fails if a step on `stream` cannot use all of it now.
    pub fn check_for_step(&self, stream: &Stream) -> Result<()> {
        self.check_order(stream)?;
        self.check_validity(true)
    }

    /// Calls `launch`, which queues the part of a step that has the uses at the indices in `parts`.
    /// A part that starts from the first is refused if a host's guard would refuse any other.
    ///
    /// Call [`check_for_step`](Self::check_for_step) before the first part, and
    /// [`note_queued`](Self::note_queued) after the last.
    pub fn replay_part(
        &self,
        stream: &Stream,
        parts: [Range<usize>; 2],
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let later = if parts[0].start == 0 { parts[0].end..self.count() } else { 0..0 };
        let guarded = Vec::from_iter(later.filter(|&index| self.get(index).is_of_host_memory()));
        let indices = parts.into_iter().flatten().chain(guarded.iter().copied());
        let uses = indices.map(|index| self.get(index));
        replay(
            stream,
            HostNeeds::of(uses.clone()),
            || stream.unchecked_turn_for(uses, REPLAYING),
            launch,
        )
    }

    /// Notes that all of the work has been queued. Its buffers now have their values, and those
    /// whose bytes it shares have lost theirs.
    pub fn note_queued(&self) {
        self.outputs.iter().for_each(|outputs| outputs.note_queued());
    }

    fn check_order(&self, stream: &Stream) -> Result<()> {
        process::check()?;
        note_ended_exports(self.iter());
        super::check_outside(Some(stream), self.iter())
    }

    fn check_validity(&self, is_step: bool) -> Result<()> {
        let includes = &|capture| self.outputs.iter().any(|it| it.capture() == capture);
        let replay = Replay { includes, revision: self.revision, is_step };
        self.iter().try_for_each(|used| used.check_validity(Some(replay)))?;
        self.outputs.iter().try_for_each(|outputs| outputs.check())
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        (0..self.count()).map(|index| self.get(index))
    }

    fn get(&self, index: usize) -> Use<'_> {
        let (allocation, access) = &self.entries[index];
        Use { memory: allocation.borrow(), access: *access }
    }
}

impl PartialEq for Uses {
    fn eq(&self, other: &Self) -> bool {
        let key = |used: Use| (used.memory.identity(), used.access);
        let captures = |uses: &Self| Vec::from_iter(uses.outputs.iter().map(|it| it.capture()));
        self.iter().map(key).eq(other.iter().map(key)) && captures(self) == captures(other)
    }
}

/// [`Uses`] that are replayed many times. A replay costs nothing for those that only it has used
/// since the last.
pub struct Leased {
    uses: Uses,
    needs: HostNeeds,
    /// The revision at which its memory was last found fit for it, or 0.
    checked_at: u64,
    /// None once it is being dropped.
    lease: Option<Lease>,
}

impl Leased {
    /// Takes over `uses`.
    pub fn new(uses: Uses) -> Self {
        let needs = HostNeeds::of(uses.iter());
        Self { needs, checked_at: 0, lease: Some(Lease::new(uses.count())), uses }
    }

    /// Calls `launch`, which queues a graph on `stream`, as a use of all of it.
    pub fn replay(&mut self, stream: &Stream, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let (uses, lease) = (&self.uses, self.lease.as_mut().expect("it is not being dropped"));
        uses.check_order(stream)?;
        let now = revision();
        if self.checked_at != now {
            uses.check_validity(false)?;
            self.checked_at = now;
        }
        let turn = || {
            let turn = lease.turn(stream.timeline(), |index| uses.get(index).tracked())?;
            if turn.is_suspended() { Err(captured(REPLAYING)) } else { Ok(turn) }
        };
        replay(stream, self.needs, turn, launch).map(|()| uses.note_queued())
    }

    /// As [`Uses::note_queued`], for a replay that does not go through this.
    pub fn note_queued(&self) {
        self.uses.note_queued();
    }
}

impl Drop for Leased {
    fn drop(&mut self) {
        let (uses, lease) = (mem::take(&mut self.uses), self.lease.take());
        reclaim::clean_up(move || {
            lease.into_iter().for_each(|l| l.end(uses.iter().map(|used| used.memory.tracker())));
        });
    }
}

/// What a graph's work has to do with the host.
#[derive(Clone, Copy)]
struct HostNeeds {
    involves_host: bool,
    waits_for_signal: bool,
}

impl HostNeeds {
    fn of<'a>(mut uses: impl Iterator<Item = Use<'a>> + Clone) -> Self {
        let involves_host = uses.clone().any(Use::is_of_host_memory);
        Self { involves_host, waits_for_signal: involves_host && uses.any(Use::is_of_signal_wait) }
    }
}

fn replay<'a>(
    stream: &'a Stream,
    HostNeeds { involves_host, waits_for_signal }: HostNeeds,
    turn: impl FnOnce() -> Result<Turn<'a>>,
    launch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    process::check()?;
    // A host or event node may wait for another stream, which must not find its fence behind it.
    if involves_host {
        stream.hand_off()?;
    }
    let _no_frees = involves_host.then(reclaim::while_queueing_a_host_wait);
    let turn = turn()?;
    stream.device().enter(launch).and(turn.finish(involves_host))?;
    if waits_for_signal { stream.note_signal_wait() } else { Ok(()) }
}
