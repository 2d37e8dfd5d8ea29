//! A list of stamps that is cheap to make, move and drop when it has just one.
//!
//! Every allocation and free passes one along. `SmallVec`'s drop and iterator do not inline, and
//! cost more than the rest of that.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::slice;

use super::Stamp;

#[derive(Clone, Default)]
pub(super) enum Stamps {
    #[default]
    None,
    One(Stamp),
    Many(Vec<Stamp>),
}

impl Stamps {
    pub(super) fn push(&mut self, stamp: Stamp) {
        *self = match mem::take(self) {
            Self::None => Self::One(stamp),
            Self::One(first) => Self::Many(vec![first, stamp]),
            Self::Many(mut stamps) => {
                stamps.push(stamp);
                Self::Many(stamps)
            }
        };
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Stamp) -> bool) {
        match self {
            Self::One(stamp) if !keep(stamp) => *self = Self::None,
            Self::None | Self::One(_) => {}
            Self::Many(stamps) => {
                stamps.retain(keep);
                if stamps.len() < 2 {
                    *self = stamps.pop().map_or(Self::None, Self::One);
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
            Self::None => &[],
            Self::One(stamp) => slice::from_ref(stamp),
            Self::Many(stamps) => stamps,
        }
    }
}

impl DerefMut for Stamps {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Stamp] {
        match self {
            Self::None => &mut [],
            Self::One(stamp) => slice::from_mut(stamp),
            Self::Many(stamps) => stamps,
        }
    }
}
