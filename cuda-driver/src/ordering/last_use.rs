//! A last use, and the list in which they are stored.
//!
//! A [`LastUse`] names a point in one stream's work: everything up to the end of one epoch. Streams
//! run in order, so waiting for that point also covers all earlier uses of the memory on that
//! stream. That is why only the last use on each stream has to be kept.
//!
//! Most memory is used by one stream, and every allocation and free passes a list of last uses
//! along. So [`LastUses`] holds a single element inline and fits in two registers. A `SmallVec` is
//! too slow here: its drop and its iterator are not inlined, and cost more than the rest of the
//! allocation.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;

use cuda_sys::Result;

use super::timeline::Timeline;

/// The work of one stream up to the end of one epoch.
#[derive(Clone)]
pub(crate) struct LastUse {
    pub(super) timeline: Arc<Timeline>,
    pub(super) epoch: u64,
}

impl LastUse {
    /// Whether the work is known to have finished. Makes no driver call.
    #[inline]
    pub(super) fn has_finished(&self) -> bool {
        self.timeline.fences.has_finished(self.epoch)
    }

    /// Blocks until the work has finished. Records a fence first if the work has none.
    pub(super) fn wait(&self) -> Result<()> {
        match self.timeline.fence_after(self.epoch)? {
            Some(fence) => self.timeline.wait_for(&fence),
            None => Ok(()),
        }
    }
}

/// A list of last uses that is cheap to create, move and drop when it has at most one element.
#[derive(Clone)]
pub(super) enum LastUses {
    One(LastUse),
    /// No elements, or at least two.
    #[allow(clippy::box_collection, reason = "it keeps the enum small")]
    Other(Option<Box<Vec<LastUse>>>),
}

impl Default for LastUses {
    #[inline]
    fn default() -> Self {
        Self::Other(None)
    }
}

impl LastUses {
    pub(super) fn push(&mut self, last_use: LastUse) {
        *self = match mem::take(self) {
            Self::Other(None) => Self::One(last_use),
            Self::One(first) => Self::Other(Some(Box::new(vec![first, last_use]))),
            Self::Other(Some(mut last_uses)) => {
                last_uses.push(last_use);
                Self::Other(Some(last_uses))
            }
        };
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&LastUse) -> bool) {
        match self {
            Self::One(last_use) if !keep(last_use) => *self = Self::default(),
            Self::One(_) | Self::Other(None) => {}
            Self::Other(Some(last_uses)) => {
                last_uses.retain(keep);
                if last_uses.len() < 2 {
                    *self = last_uses.pop().map_or_else(Self::default, Self::One);
                }
            }
        }
    }
}

impl Deref for LastUses {
    type Target = [LastUse];
    #[inline]
    fn deref(&self) -> &[LastUse] {
        match self {
            Self::One(last_use) => slice::from_ref(last_use),
            Self::Other(None) => &[],
            Self::Other(Some(last_uses)) => last_uses,
        }
    }
}

impl DerefMut for LastUses {
    #[inline]
    fn deref_mut(&mut self) -> &mut [LastUse] {
        match self {
            Self::One(last_use) => slice::from_mut(last_use),
            Self::Other(None) => &mut [],
            Self::Other(Some(last_uses)) => last_uses,
        }
    }
}
