//! Finds the PTX in a fatbin, which is a header followed by entries. Each entry has a header of its
//! own, and then code for one architecture, which may be compressed.

use std::borrow::Cow;
use std::io::Read;

use cuda_sys::driver::CUresult;
use ruzstd::decoding::StreamingDecoder;

use crate::report::Status;

pub(super) const MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();
pub(super) const HEADER_BYTES: usize = 16;

const INVALID_IMAGE: CUresult = CUresult::CUDA_ERROR_INVALID_IMAGE;

/// The kind of an entry that holds PTX.
const PTX: usize = 1;
/// The flags of an entry that say how it is compressed.
const LZ4: usize = 0x2000;
const ZSTANDARD: usize = 0x8000;
/// A damaged header must not make the process allocate more than this.
const MAX_PTX_BYTES: usize = 1 << 30;

/// A little-endian number in a header.
struct Field {
    offset: usize,
    bytes: usize,
}

const FATBIN_HEADER_LEN: Field = Field { offset: 6, bytes: 2 };
const KIND: Field = Field { offset: 0, bytes: 2 };
const ENTRY_HEADER_LEN: Field = Field { offset: 4, bytes: 4 };
/// How many bytes follow the header, of the fatbin or of an entry.
const CONTENTS_LEN: Field = Field { offset: 8, bytes: 8 };
const COMPRESSED_LEN: Field = Field { offset: 16, bytes: 4 };
const ARCHITECTURE: Field = Field { offset: 28, bytes: 4 };
const FLAGS: Field = Field { offset: 40, bytes: 8 };
const UNCOMPRESSED_LEN: Field = Field { offset: 56, bytes: 8 };

impl Field {
    fn read(&self, header: &[u8]) -> Status<usize> {
        let bytes = header.get(self.offset..self.offset + self.bytes).ok_or(INVALID_IMAGE)?;
        Ok(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }
}

/// Returns the length of the whole fatbin that has this `header`.
pub(super) fn len(header: &[u8]) -> Status<usize> {
    let len = FATBIN_HEADER_LEN.read(header)?.saturating_add(CONTENTS_LEN.read(header)?);
    if isize::try_from(len).is_ok() { Ok(len) } else { Err(INVALID_IMAGE.into()) }
}

/// Returns the PTX for the newest architecture that a device of this compute `capability` can run.
pub(super) fn best_ptx(fatbin: &[u8], capability: usize) -> Status<Option<Cow<'_, [u8]>>> {
    let entries = fatbin.get(FATBIN_HEADER_LEN.read(fatbin)?..len(fatbin)?);
    let mut rest = entries.ok_or(INVALID_IMAGE)?;
    let mut candidates = Vec::new();
    while !rest.is_empty() {
        let header = rest.split_off(..ENTRY_HEADER_LEN.read(rest)?).ok_or(INVALID_IMAGE)?;
        let code = rest.split_off(..CONTENTS_LEN.read(header)?).ok_or(INVALID_IMAGE)?;
        let architecture = ARCHITECTURE.read(header)?;
        if KIND.read(header)? == PTX && architecture <= capability {
            candidates.push((architecture, header, code));
        }
    }
    let best = candidates.into_iter().max_by_key(|&(architecture, ..)| architecture);
    best.map(|(_, header, code)| decompress(header, code)).transpose()
}

fn decompress<'a>(header: &[u8], code: &'a [u8]) -> Status<Cow<'a, [u8]>> {
    let flags = FLAGS.read(header)?;
    if flags & (LZ4 | ZSTANDARD) == 0 {
        return Ok(code.into());
    }
    let code = code.get(..COMPRESSED_LEN.read(header)?).ok_or(INVALID_IMAGE)?;
    let len = UNCOMPRESSED_LEN.read(header)?.min(MAX_PTX_BYTES);
    if flags & LZ4 != 0 {
        return Ok(lz4_flex::block::decompress(code, len).map_err(|_| INVALID_IMAGE)?.into());
    }
    let mut ptx = Vec::new();
    let decoder = StreamingDecoder::new(code).map_err(|_| INVALID_IMAGE)?;
    decoder.take(len as u64).read_to_end(&mut ptx).map_err(|_| INVALID_IMAGE)?;
    Ok(ptx.into())
}
