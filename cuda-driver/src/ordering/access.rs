//! How work uses memory.

/// Whether work only reads an allocation, or may write it too. `Write` is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// The work leaves the values as they are.
    Read = 0,
    /// The work may read and change the values.
    Write = 1,
}

impl Access {
    /// Whether two uses of one allocation have to run one after the other.
    pub fn conflicts_with(self, other: Self) -> bool {
        self == Self::Write || other == Self::Write
    }
}
