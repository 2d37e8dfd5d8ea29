//! A list of stamps that is cheap to make, move and drop when it has just one.
//!
//! Every allocation and free passes one along, and this fits in two registers. `SmallVec`'s drop
//! and iterator do not inline, and cost more than the rest of that.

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
    #[inline]
    pub(super) fn has_finished(&self) -> bool {
        self.timeline.fences.has_finished(self.epoch)
    }

    pub(super) fn wait(&self) -> Result<()> {
        self.timeline
            .fence_after(self.epoch)?
            .map_or(Ok(()), |fence| self.timeline.wait_for(&fence))
    }
}

#[derive(Clone)]
pub(super) enum LastUses {
    One(LastUse),
    /// None, or several.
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
    pub(super) fn push(&mut self, stamp: LastUse) {
        *self = match mem::take(self) {
            Self::Other(None) => Self::One(stamp),
            Self::One(first) => Self::Other(Some(Box::new(vec![first, stamp]))),
            Self::Other(Some(mut stamps)) => {
                stamps.push(stamp);
                Self::Other(Some(stamps))
            }
        };
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&LastUse) -> bool) {
        match self {
            Self::One(stamp) if !keep(stamp) => *self = Self::default(),
            Self::One(_) | Self::Other(None) => {}
            Self::Other(Some(stamps)) => {
                stamps.retain(keep);
                if stamps.len() < 2 {
                    *self = stamps.pop().map_or_else(Self::default, Self::One);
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
            Self::One(stamp) => slice::from_ref(stamp),
            Self::Other(None) => &[],
            Self::Other(Some(stamps)) => stamps,
        }
    }
}

impl DerefMut for LastUses {
    #[inline]
    fn deref_mut(&mut self) -> &mut [LastUse] {
        match self {
            Self::One(stamp) => slice::from_mut(stamp),
            Self::Other(None) => &mut [],
            Self::Other(Some(stamps)) => stamps,
        }
    }
}
