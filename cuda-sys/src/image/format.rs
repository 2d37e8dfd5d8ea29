//! The kinds of device code, and telling them apart.

use std::fmt;

use super::elf::{self, Elf};

/// What an [`Image`](crate::Image) holds. All can be linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Text, which the driver translates for its architecture or any later one.
    Ptx,
    /// Machine code for one architecture.
    Cubin,
    /// The compiler's own form, for link-time optimisation. It cannot be loaded.
    LtoIr,
    /// Any of those, for several architectures, as from `nvcc -fatbin`.
    Fatbin,
    /// A host object with device code in it, as from `nvcc -dc`. It cannot be loaded.
    Object,
    /// A static library of such objects. It cannot be loaded.
    Library,
}

const ARCHIVE: &[u8] = b"!<arch>\n";

impl Format {
    /// The binary format that `bytes` start with, and whether they are as long as they say.
    pub(super) fn of_binary(bytes: &[u8]) -> Option<(Self, bool)> {
        let (format, end) = match bytes {
            [0x7f, b'E', b'L', b'F', ..] => {
                let file = Elf(bytes);
                (if file.is_for_a_gpu() { Self::Cubin } else { Self::Object }, file.end())
            }
            [0x50, 0xed, 0x55, 0xba, ..] => (Self::Fatbin, fatbin_end(bytes)),
            // It states no length. The linker is told that, and refuses a short one.
            [0xed, 0x43, 0x4e, 0x7f, ..] => (Self::LtoIr, Some(64)),
            _ if bytes.starts_with(ARCHIVE) => (Self::Library, archive_end(bytes)),
            _ => return None,
        };
        Some((format, end.is_some_and(|end| end <= bytes.len())))
    }
}

fn fatbin_end(bytes: &[u8]) -> Option<usize> {
    elf::number(bytes, 6, 2)?.checked_add(elf::number(bytes, 8, 8)?)
}

/// Each member has a header of 60 bytes with its size in decimal, and starts at an even offset.
fn archive_end(bytes: &[u8]) -> Option<usize> {
    let mut end = ARCHIVE.len();
    while let start = end.checked_next_multiple_of(2)?
        && start < bytes.len()
    {
        let size = str::from_utf8(bytes.get(start + 48..start + 58)?).ok()?;
        end = (start + 60).checked_add(size.trim().parse().ok()?)?;
    }
    Some(end)
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ptx => "PTX",
            Self::Cubin => "cubin",
            Self::LtoIr => "LTO-IR",
            Self::Fatbin => "fatbin",
            Self::Object => "object",
            Self::Library => "library",
        })
    }
}
