//! A list of stamps that is cheap to make, move and drop when it has just one.
//!
//! Every allocation and free passes one along, and this fits in two registers. `SmallVec`'s drop
//! and iterator do not inline, and cost more than the rest of that.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::slice;

use super::Stamp;

#[derive(Clone)]
pub(super) enum Stamps {
    One(Stamp),
    /// None, or several.
    #[allow(clippy::box_collection, reason = "it keeps the enum small")]
    Other(Option<Box<Vec<Stamp>>>),
}

impl Default for Stamps {
    #[inline]
    fn default() -> Self {
        Self::Other(None)
    }
}

impl Stamps {
    pub(super) fn push(&mut self, stamp: Stamp) {
        *self = match mem::take(self) {
            Self::Other(None) => Self::One(stamp),
            Self::One(first) => Self::Other(Some(Box::new(vec![first, stamp]))),
            Self::Other(Some(mut stamps)) => {
                stamps.push(stamp);
                Self::Other(Some(stamps))
            }
        };
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Stamp) -> bool) {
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

impl Deref for Stamps {
    type Target = [Stamp];
    #[inline]
    fn deref(&self) -> &[Stamp] {
        match self {
            Self::One(stamp) => slice::from_ref(stamp),
            Self::Other(None) => &[],
            Self::Other(Some(stamps)) => stamps,
        }
    }
}

impl DerefMut for Stamps {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Stamp] {
        match self {
            Self::One(stamp) => slice::from_mut(stamp),
            Self::Other(None) => &mut [],
            Self::Other(Some(stamps)) => stamps,
        }
    }
}
