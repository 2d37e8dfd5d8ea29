//! What a graph keeps alive, and how a replay stands in for its work.

use std::mem;
use std::ops::Range;

use crate::memory::{Allocation, Use, keep_for_node};
use crate::ordering::{Access, Lease, Turn};
use crate::stream::captured;
use crate::{Device, DeviceSlice, Pod, Result, Stream, process, reclaim};

const REPLAYING: &str = "replaying a graph (use `Graph::embed`)";

/// Allocations, modules, callbacks and events that some work uses, kept alive. Dropping it may
/// block, and may drop a user's closure, so hold no lock then.
#[derive(Clone, Default)]
pub struct Uses(pub(crate) Vec<(Allocation, Access)>);

/// Asks whether an allocation is a module.
pub(crate) struct IsModule(pub(crate) bool);

impl Uses {
    /// Of a node that waits for or wakes something outside its graph. Keeps `thing` until the work
    /// has finished.
    pub(crate) fn keeping(thing: impl Send + Sync + 'static) -> Self {
        Self(vec![(keep_for_node(thing), Access::Read)])
    }

    pub(crate) fn of(uses: &[Use]) -> Self {
        Self(uses.iter().map(|used| (used.memory.retain(), used.access)).collect())
    }

    /// Of work that writes `to`, and reads `from`.
    pub fn of_slices<T: Pod>(to: &mut DeviceSlice<T>, from: Option<&DeviceSlice<T>>) -> Self {
        let from = from.map(|from| from.used(Access::Read));
        Self::of(&Vec::from_iter(from.into_iter().chain([to.used(Access::Write)])))
    }

    /// Each allocation of `all` once, with its strongest access.
    pub fn union<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut uses = Vec::from_iter(all.into_iter().flat_map(Self::iter));
        uses.sort_unstable_by_key(|used| (used.memory.identity(), used.access == Access::Read));
        uses.dedup_by_key(|used| used.memory.identity());
        Self::of(&uses)
    }

    /// For each use, a number that is the same for all that may overlap it, and whether it writes.
    pub fn accesses(&self) -> impl Iterator<Item = (usize, bool)> {
        self.iter().map(|used| (used.memory.whole().identity(), used.access == Access::Write))
    }

    /// Fails unless a graph of `device` can have the work, in a conditional's body if `is_in_body`.
    pub fn check(&self, device: &Device, is_in_body: bool) -> Result<()> {
        self.iter().try_for_each(|used| {
            super::check_use(used, is_in_body).and_then(|()| used.check_reach(device))
        })
    }

    /// As [`check`](Self::check), for the source and the target of a copy, which need less reach.
    pub fn check_copy(&self, device: &Device) -> Result<()> {
        self.iter().try_for_each(|used| super::check_use(used, false))?;
        crate::copy::check_path_for_graph(device, self.get(0), self.get(1))
    }

    /// Lets go of all but the modules.
    pub fn keep_modules(&mut self) {
        let mut last = 0;
        self.0.retain(|(allocation, _)| {
            let mut question = IsModule(false);
            allocation.borrow().owner().answer(&mut question);
            let identity = allocation.borrow().identity();
            question.0 && mem::replace(&mut last, identity) != identity
        });
    }

    /// Calls `launch`, which queues a graph on `stream`, as a use of all of it.
    pub fn replay(&self, stream: &Stream, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        self.replay_part(stream, [0..self.0.len(), 0..0], launch)
    }

    /// As [`replay`](Self::replay), for a graph that has the uses at the indices in `parts`. One
    /// that starts from the first is refused if any other would be.
    pub fn replay_part(
        &self,
        stream: &Stream,
        parts: [Range<usize>; 2],
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let later = if parts[0].start == 0 { parts[0].end..self.0.len() } else { 0..0 };
        super::check_outside(Some(stream), later.clone().map(|index| self.get(index)))?;
        let guarded = Vec::from_iter(later.filter(|&index| self.get(index).is_of_host_memory()));
        let indices = parts.into_iter().flatten().chain(guarded.iter().copied());
        let uses = indices.map(|index| self.get(index));
        let involves_host = uses.clone().any(Use::is_of_host_memory);
        replay(stream, involves_host, || stream.eager_turn_for(uses, REPLAYING), launch)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        (0..self.0.len()).map(|index| self.get(index))
    }

    fn get(&self, index: usize) -> Use<'_> {
        Use { memory: self.0[index].0.borrow(), access: self.0[index].1 }
    }
}

impl PartialEq for Uses {
    fn eq(&self, other: &Self) -> bool {
        let key = |used: Use| (used.memory.identity(), used.access);
        self.iter().map(key).eq(other.iter().map(key))
    }
}

/// [`Uses`] that are replayed many times. A replay costs nothing for those that only it has used
/// since the last.
pub struct Leased {
    uses: Uses,
    involves_host: bool,
    /// None once it is being dropped.
    lease: Option<Lease>,
}

impl Leased {
    /// Takes over `uses`.
    pub fn new(uses: Uses) -> Self {
        let involves_host = uses.iter().any(Use::is_of_host_memory);
        Self { involves_host, lease: Some(Lease::new(uses.0.len())), uses }
    }

    /// As [`Uses::replay`].
    pub fn replay(&mut self, stream: &Stream, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let (uses, lease) = (&self.uses, self.lease.as_mut().expect("it is not being dropped"));
        let turn = || {
            super::check_outside(Some(stream), uses.iter())?;
            let turn = lease.turn(stream.timeline(), |index| uses.get(index).tracked())?;
            if turn.is_suspended() { Err(captured(REPLAYING)) } else { Ok(turn) }
        };
        replay(stream, self.involves_host, turn, launch)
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

fn replay<'a>(
    stream: &'a Stream,
    involves_host: bool,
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
    stream.device().enter(launch).and(turn.finish(involves_host))
}
