//! Reads from an image how many parameters each kernel has. The driver reveals that number only by
//! failing for the first index past the last parameter, which compute-sanitizer reports as an error.

use std::collections::HashMap;

use super::elf::{Elf, number};
use super::ptx;
use crate::{Format, Image};

/// The number of parameters of each kernel in `image`, by symbol. A kernel is left out if its number
/// is not certain, and so are all kernels of formats other than PTX and cubins.
pub fn parameter_counts(image: &Image) -> HashMap<String, usize> {
    match image.as_ptx() {
        Some(text) => of_ptx(text),
        None if image.format() == Format::Cubin => of_cubin(Elf(image.as_bytes())),
        None => HashMap::new(),
    }
}

/// A kernel is declared as `.entry name(.param …, .param …)`. An empty list can be left out.
fn of_ptx(text: &str) -> HashMap<String, usize> {
    let (mut tokens, mut counts) = (ptx::tokens(text), HashMap::new());
    while tokens.any(|token| token == ".entry")
        && let Some(name) = tokens.next()
    {
        let head = tokens.by_ref().take_while(|&token| !matches!(token, ")" | "{" | ";"));
        counts.insert(name.into(), head.filter(|&token| token == ".param").count());
    }
    counts
}

fn of_cubin(cubin: Elf) -> HashMap<String, usize> {
    let count = |(name, attributes): (&str, _)| {
        Some((name.strip_prefix(".nv.info.")?.into(), count_in_attributes(attributes)?))
    };
    cubin.sections().filter_map(count).collect()
}

/// The format of an attribute whose value is a length, followed by that many bytes.
const EIFMT_SVAL: u8 = 4;
/// Each of these describes one parameter. The second is for lists of over 4 KiB.
const EIATTR_KPARAM_INFO: u8 = 0x17;
const EIATTR_KPARAM_INFO_V2: u8 = 0x45;
/// The size of all parameters together.
const EIATTR_CBANK_PARAM_SIZE: u8 = 0x19;

/// Counts the parameters in a kernel's section `.nv.info.<symbol>`. Each attribute there starts with
/// a byte for its format, a byte for its kind, and a value of two bytes.
///
/// NVIDIA does not document this section, and too low a count would let a launch pass too few
/// arguments. So the count is given only if the parameters that were found fill the whole list.
fn count_in_attributes(mut section: &[u8]) -> Option<usize> {
    let (mut count, mut end, mut total_bytes) = (0, 0, 0);
    let mut highest_ordinal = None;
    while let Some(&[format, kind, low, high]) = section.first_chunk() {
        let value = usize::from(u16::from_le_bytes([low, high]));
        let len = if format == EIFMT_SVAL { value } else { 0 };
        let (payload, rest) = section[4..].split_at_checked(len)?;
        section = rest;
        let bytes = match kind {
            EIATTR_KPARAM_INFO => number(payload, 8, 4)? >> 18,
            EIATTR_KPARAM_INFO_V2 => number(payload, 8, 2)?,
            EIATTR_CBANK_PARAM_SIZE => {
                total_bytes = value;
                continue;
            }
            _ => continue,
        };
        let (ordinal, offset) = (number(payload, 4, 2)?, number(payload, 6, 2)?);
        count += 1;
        end = end.max(offset + bytes);
        highest_ordinal = highest_ordinal.max(Some(ordinal));
    }
    let is_whole = end == total_bytes && highest_ordinal.map_or(0, |last| last + 1) == count;
    (is_whole && section.is_empty()).then_some(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_is_read_whatever_its_layout() {
        let text = r#".version 8.0
            .file 1 ".entry quoted(.param .b8 a)"
            // .entry commented(.param .b8 a)
            .func (.param .b32 result) helper(.param .b32 a) { ret; }
            .entry bare .maxntid 1, 1, 1 { .param .b32 local; ret; }
            .entry empty() { ret; }
            .visible.entry two(.param.u64 .ptr.global a, /* .param */ .param .align 4 .b8 b[12]) {}"#;
        let expected = [("bare", 0), ("empty", 0), ("two", 2)];
        assert_eq!(of_ptx(text), expected.map(|(name, count)| (name.into(), count)).into());
    }

    #[test]
    fn attributes_that_do_not_add_up_give_no_count() {
        let total = [3, EIATTR_CBANK_PARAM_SIZE, 8, 0];
        let parameter = |kind, index| {
            [EIFMT_SVAL, kind, 12, 0, 0, 0, 0, 0, index, 0, 4 * index, 0, 0, 0, 16, 0]
        };
        let [first, second] = [0, 1].map(|index| parameter(EIATTR_KPARAM_INFO, index));
        let count = |parts: &[&[u8]]| count_in_attributes(&parts.concat());
        assert_eq!(count(&[&total, &second, &first]), Some(2));
        assert_eq!(count(&[&total, &second]), None);
        assert_eq!(count(&[&total, &first, &parameter(0x7f, 1)]), None);
        assert_eq!(count(&[&total, &first, &second[..15]]), None);
    }
}
