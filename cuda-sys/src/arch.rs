//! GPU architectures.

use std::fmt;

/// A compute capability, shown as in `sm_90`. Later architectures compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    major: u8,
    minor: u8,
}

impl Arch {
    /// Compute capability `major.minor`: an H100 is `Arch::new(9, 0)`.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self { major, minor }
    }

    /// The 9 of `sm_90`.
    pub const fn major(self) -> u8 {
        self.major
    }

    /// The 0 of `sm_90`.
    pub const fn minor(self) -> u8 {
        self.minor
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.major, self.minor)
    }
}
