//! GPU architectures.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// A compute capability, shown and parsed as in `sm_90` or `sm_90a`. Later architectures compare
/// greater.
///
/// ```
/// # use cuda_sys::Arch;
/// assert_eq!("sm_90a".parse::<Arch>()?, Arch::new(9, 0).specific());
/// # Ok::<(), cuda_sys::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    major: u8,
    minor: u8,
    suffix: Suffix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Suffix {
    None,
    Family,
    Specific,
}

impl Arch {
    /// Compute capability `major.minor`: an H100 is `Arch::new(9, 0)`.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self { major, minor, suffix: Suffix::None }
    }

    /// With the instructions that this architecture alone has, as `sm_90a` has `wgmma`. Code for it
    /// runs on no other. They start at 9.0.
    #[must_use]
    pub const fn specific(self) -> Self {
        Self { suffix: Suffix::Specific, ..self }
    }

    /// With the instructions that its family shares, as in `sm_100f`. They start at 10.0.
    #[must_use]
    pub const fn family(self) -> Self {
        Self { suffix: Suffix::Family, ..self }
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
        let suffix = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Specific => "a",
        };
        write!(f, "sm_{}{}{suffix}", self.major, self.minor)
    }
}

/// Takes `sm_90`, `compute_90`, `90` or `9.0`, each also with `a` or `f` after it.
impl FromStr for Arch {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse(name.trim()).ok_or_else(|| {
            let message =
                format!("{name:?} is no architecture, as `sm_90`, `sm_90a` and `9.0` are");
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}

fn parse(name: &str) -> Option<Arch> {
    let name = ["sm_", "compute_"].iter().find_map(|p| name.strip_prefix(p)).unwrap_or(name);
    let (number, suffix) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
        (Some(number), _) => (number, Suffix::Specific),
        (_, Some(number)) => (number, Suffix::Family),
        _ => (name, Suffix::None),
    };
    let (major, minor) = number.split_at_checked(number.len().checked_sub(1)?)?;
    let major = major.strip_suffix('.').unwrap_or(major);
    major.starts_with(|c| matches!(c, '1'..='9')).then_some(())?;
    Some(Arch { major: major.parse().ok()?, minor: minor.parse().ok()?, suffix })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_parsed_and_shown() {
        let names = [
            ("sm_75", "sm_75"),
            ("compute_90a", "sm_90a"),
            ("100f", "sm_100f"),
            ("12.1", "sm_121"),
            ("9.0a\n", "sm_90a"),
        ];
        for (given, shown) in names {
            assert_eq!(given.parse::<Arch>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn what_is_no_architecture_is_refused() {
        for name in ["", "sm_", "9", "sm_9a", "sm_90b", "9.10", "+90", "sm_99999", "9é", "hopper"]
        {
            assert_eq!(name.parse::<Arch>().unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
    }
}
