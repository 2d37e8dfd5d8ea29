//! GPU architectures, and their names.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, ErrorKind};

/// A compute capability, displayed and parsed as in `sm_90` or `sm_90a`. Later architectures
/// compare greater.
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
    /// Returns compute capability `major.minor`. For example, an H100 is `Arch::new(9, 0)`.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self { major, minor, suffix: Suffix::None }
    }

    /// Returns the variant with architecture-specific instructions, such as `sm_90a` with `wgmma`.
    /// Code for this variant runs on no other architecture. Such variants exist from 9.0 on.
    #[must_use]
    pub const fn specific(self) -> Self {
        Self { suffix: Suffix::Specific, ..self }
    }

    /// Returns the variant with the instructions that the architecture's family shares, such as
    /// `sm_100f`. Such variants exist from 10.0 on.
    #[must_use]
    pub const fn family(self) -> Self {
        Self { suffix: Suffix::Family, ..self }
    }

    /// Returns the major version: 9 for `sm_90`.
    pub const fn major(self) -> u8 {
        self.major
    }

    /// Returns the minor version: 0 for `sm_90`.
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

/// Accepts `sm_90`, `compute_90`, `90` and `9.0`, each with an optional suffix `a` or `f`.
impl FromStr for Arch {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse(name.trim()).ok_or_else(|| {
            let message =
                format!("{name:?} is not an architecture such as `sm_90`, `sm_90a` or `9.0`");
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}

fn parse(name: &str) -> Option<Arch> {
    let name = name.strip_prefix("sm_").or(name.strip_prefix("compute_")).unwrap_or(name);
    let (number, suffix) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
        (Some(number), _) => (number, Suffix::Specific),
        (_, Some(number)) => (number, Suffix::Family),
        _ => (name, Suffix::None),
    };
    // The minor version is always the last digit.
    let (major, minor) = number.split_at_checked(number.len().checked_sub(1)?)?;
    let major = major.strip_suffix('.').unwrap_or(major);
    // `parse` alone would accept a sign or a leading zero.
    if !major.starts_with(|c| matches!(c, '1'..='9')) {
        return None;
    }
    Some(Arch { major: major.parse().ok()?, minor: minor.parse().ok()?, suffix })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_parsed_and_displayed() {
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
    fn invalid_names_are_rejected() {
        for name in ["", "sm_", "9", "sm_9a", "sm_90b", "9.10", "+90", "sm_99999", "9é", "hopper"]
        {
            assert_eq!(name.parse::<Arch>().unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
    }
}
