//! Work that is queued again and again on the same memory, at a cost that does not grow with it.
//!
//! A [`Lease`] has one stamp, and each of its trackers has a [`Share`] that stands for that stamp.
//! Whoever conflicts with a share first *settles* it: the tracker takes the stamp as its own, and
//! the share lapses. So the next run has to claim only what others have used since the last.

use std::iter;
use std::sync::Arc;

use super::{Access, Pending, Stamp, Timeline, Tracker, Turn};
use crate::Result;
use crate::sync::{Mutex, lock};

pub(crate) struct Lease {
    terms: Arc<Mutex<Terms>>,
    /// Each run writes it, so that the latest run's stamp covers all earlier ones.
    runs: Tracker,
    /// The uses that have no share.
    missing: Vec<usize>,
}

#[derive(Default)]
struct Terms {
    latest: Option<Stamp>,
    /// The uses whose shares have been settled since the holder last looked.
    lapsed: Vec<usize>,
}

pub(super) struct Share {
    terms: Arc<Mutex<Terms>>,
    index: usize,
    pub(super) access: Access,
}

impl Lease {
    /// For `count` uses, which the other methods get from `used` by their indices.
    pub(crate) fn new(count: usize) -> Self {
        let (terms, runs) = (Arc::default(), Tracker::new(Pending::default()));
        Self { terms, runs, missing: (0..count).collect() }
    }

    /// As [`Timeline::turn_for`] all of the uses.
    pub(crate) fn turn<'t, 'a>(
        &'a mut self,
        timeline: &'t Arc<Timeline>,
        used: impl Fn(usize) -> (&'a Tracker, Access) + Copy,
    ) -> Result<Turn<'t>> {
        let Self { terms, runs, missing } = self;
        // A use that is missing cannot lapse again, so this ends.
        loop {
            missing.append(&mut lock(terms).lapsed);
            let uses = missing.iter().map(move |&index| used(index));
            let turn = timeline.turn_for(iter::once((&*runs, Access::Write)).chain(uses))?;
            if turn.is_suspended() {
                return Ok(turn);
            }
            let mut open = lock(terms);
            if !open.lapsed.is_empty() {
                drop(open);
                turn.finish(false)?;
                continue;
            }
            open.latest = Some(Stamp { timeline: timeline.clone(), epoch: turn.epoch() });
            drop(open);
            // No other stream has got past these claims, since that takes this turn.
            missing.retain(|&index| {
                let (tracker, access) = used(index);
                !tracker.add_share(Share { terms: terms.clone(), index, access })
            });
            return Ok(turn);
        }
    }

    /// Leaves each of its `trackers` with the latest run's stamp.
    pub(crate) fn end<'a>(self, trackers: impl Iterator<Item = &'a Tracker>) {
        trackers.for_each(|tracker| tracker.settle(|share| Arc::ptr_eq(&share.terms, &self.terms)));
    }
}

impl Share {
    pub(super) fn conflicts_with(&self, access: Access) -> bool {
        self.access.max(access) == Access::Write
    }

    pub(super) fn is_rival_of(&self, other: &Self) -> bool {
        self.conflicts_with(other.access) && !Arc::ptr_eq(&self.terms, &other.terms)
    }

    /// Adds the work that it stands for to `work`, and lapses.
    pub(super) fn settle(self, work: &mut Pending) {
        let mut terms = lock(&self.terms);
        terms.lapsed.push(self.index);
        terms.latest.iter().for_each(|stamp| work.include(&stamp.timeline, stamp.epoch));
    }
}
