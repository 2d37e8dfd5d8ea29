//! The formats of device code, and how to recognise the binary ones.

use std::fmt;
use std::ops::Range;

use object::elf::ELFMAG;

use super::elf::Elf;

/// The format of an [`Image`](crate::Image). The linker accepts all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Assembly text, which the driver compiles for its target architecture or any later one.
    Ptx,
    /// Machine code for one architecture.
    Cubin,
    /// The compiler's intermediate representation, for link-time optimisation. It must be linked
    /// before it can be loaded.
    LtoIr,
    /// A bundle of PTX, cubins or LTO-IR for several architectures, as from `nvcc -fatbin`.
    Fatbin,
    /// A host object file that contains device code, as from `nvcc -dc`. It must be linked before
    /// it can be loaded.
    Object,
    /// A static library of such object files. It must be linked before it can be loaded.
    Library,
}

const FATBIN_MAGIC: &[u8] = &[0x50, 0xed, 0x55, 0xba];
const LTO_IR_MAGIC: &[u8] = &[0xed, 0x43, 0x4e, 0x7f];
const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";

/// LTO-IR does not declare its length, so only this minimum is checked. The linker is given the
/// real length, and rejects truncated input.
const MIN_LTO_IR_LEN: usize = 64;

impl Format {
    /// Recognises a binary format by the first bytes of an image.
    pub(super) fn of_binary(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(&ELFMAG) {
            Some(if Elf(bytes).is_cubin() { Self::Cubin } else { Self::Object })
        } else if bytes.starts_with(FATBIN_MAGIC) {
            Some(Self::Fatbin)
        } else if bytes.starts_with(LTO_IR_MAGIC) {
            Some(Self::LtoIr)
        } else if bytes.starts_with(ARCHIVE_MAGIC) {
            Some(Self::Library)
        } else {
            None
        }
    }

    /// Returns whether an image of this format is shorter than its headers declare.
    pub(super) fn is_truncated(self, bytes: &[u8]) -> bool {
        let declared_len = match self {
            Self::Ptx => return false,
            Self::Cubin | Self::Object => Elf(bytes).declared_len(),
            Self::LtoIr => Some(MIN_LTO_IR_LEN),
            Self::Fatbin => fatbin_len(bytes),
            Self::Library => archive_len(bytes),
        };
        declared_len.is_none_or(|len| len > bytes.len())
    }
}

/// Adds the size of a fatbin's header, which is stored at byte 6, to the size of its contents,
/// which is stored at byte 8.
fn fatbin_len(bytes: &[u8]) -> Option<usize> {
    let header_len = u16::from_le_bytes(*bytes.get(6..)?.first_chunk()?);
    let contents_len = u64::from_le_bytes(*bytes.get(8..)?.first_chunk()?);
    contents_len.checked_add(header_len.into())?.try_into().ok()
}

/// Returns where the last member of an `ar` archive ends. Each member starts at an even offset,
/// with a header that gives its size in decimal.
fn archive_len(bytes: &[u8]) -> Option<usize> {
    const HEADER_LEN: usize = 60;
    const SIZE_FIELD: Range<usize> = 48..58;
    let mut end = ARCHIVE_MAGIC.len();
    loop {
        let start = end.checked_next_multiple_of(2)?;
        if start >= bytes.len() {
            return Some(end);
        }
        let size = str::from_utf8(bytes[start..].get(SIZE_FIELD)?).ok()?;
        end = (start + HEADER_LEN).checked_add(size.trim().parse().ok()?)?;
    }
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
