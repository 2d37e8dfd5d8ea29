//! The guards that the host holds on one allocation.
//!
//! Shared slices may overlap, so the borrow checker cannot keep two guards from giving a `&mut [T]`
//! and another reference to the same elements. This list does that at run time.

use cuda_sys::{Error, ErrorKind, Result};

use super::access::Access;

/// The bytes that one guard covers, and whether it can write them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct HostGuard {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) access: Access,
}

impl HostGuard {
    fn conflicts_with(self, other: Self) -> bool {
        let overlaps = self.start.max(other.start) < self.end.min(other.end);
        overlaps && self.access.conflicts_with(other.access)
    }
}

/// The guards on one allocation, of which no two conflict.
#[derive(Default)]
#[allow(clippy::box_collection, reason = "it keeps every allocation small")]
pub(super) struct HostGuards(Option<Box<Vec<HostGuard>>>);

impl HostGuards {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|guards| guards.is_empty())
    }

    /// Adds `guard`, unless it conflicts with one that is there.
    pub(super) fn add(&mut self, guard: HostGuard) -> Result<()> {
        let guards = self.0.get_or_insert_default();
        if guards.iter().any(|&other| other.conflicts_with(guard)) {
            let message = "the host holds another guard on some of these elements, and one of the \
                           two guards is for writing";
            return Err(Error::new(ErrorKind::HeldByHost, message));
        }
        guards.push(guard);
        Ok(())
    }

    /// Removes a guard that has been added.
    pub(super) fn remove(&mut self, guard: HostGuard) {
        if let Some(guards) = &mut self.0
            && let Some(index) = guards.iter().rposition(|&other| other == guard)
        {
            guards.swap_remove(index);
        }
    }
}
