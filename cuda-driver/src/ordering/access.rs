//! How work uses memory.

/// How work uses an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// The work leaves the values as they are.
    #[default]
    Read = 0,
    /// The work may read and change the values.
    Write = 1,
    /// As `Write`, but the user has promised that it needs no order with other disjoint work.
    Disjoint = 2,
}

impl Access {
    /// Whether the work may change values.
    #[inline]
    pub fn is_write(self) -> bool {
        self != Self::Read
    }

    /// Whether two uses of one allocation have to run one after the other.
    #[inline]
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }

    /// The access of work that makes both uses. It conflicts with all that either of them does.
    #[must_use]
    pub fn combined(self, other: Self) -> Self {
        if self == other { self } else { Self::Write }
    }
}
