//! Reads from an image how many parameters each kernel has. The driver reveals that number only by
//! failing for the first index past the last parameter, which compute-sanitizer reports as an
//! error.

use std::collections::HashMap;

use super::elf::Elf;
use super::ptx;

/// Counts the parameters in each declaration `.entry name(.param …, .param …)`. A kernel without
/// parameters may have no parentheses.
pub(super) fn count_in_ptx(text: &str) -> HashMap<String, usize> {
    let mut tokens = ptx::tokens(text);
    let mut counts = HashMap::new();
    while tokens.any(|token| token == ".entry")
        && let Some(name) = tokens.next()
    {
        let signature = tokens.by_ref().take_while(|&token| !matches!(token, ")" | "{" | ";"));
        counts.insert(name.into(), signature.filter(|&token| token == ".param").count());
    }
    counts
}

/// Counts the parameters in each kernel's section of attributes, `.nv.info.<symbol>`.
pub(super) fn count_in_cubin(cubin: Elf) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for (name, contents) in cubin.sections() {
        if let Some(symbol) = name.strip_prefix(".nv.info.")
            && let Some(count) = count_in_attributes(contents)
        {
            counts.insert(symbol.into(), count);
        }
    }
    counts
}

/// The format of an attribute whose value is the length of a payload that follows.
const EIFMT_SVAL: u8 = 4;
/// The kind of attribute that describes one parameter.
const EIATTR_KPARAM_INFO: u8 = 0x17;
/// Replaces `EIATTR_KPARAM_INFO` in kernels with more than 4 KiB of parameters.
const EIATTR_KPARAM_INFO_V2: u8 = 0x45;
/// The kind of attribute whose value is the total size of the parameters.
const EIATTR_CBANK_PARAM_SIZE: u8 = 0x19;

/// Counts the parameters in one kernel's attributes. Each attribute starts with a byte for its
/// format, a byte for its kind, and a value of two bytes.
///
/// NVIDIA does not document this section, and too low a count would let a launch pass too few
/// arguments. So this returns `None` unless the parameters that it found fill the total size and
/// have no gap in their numbering.
fn count_in_attributes(mut section: &[u8]) -> Option<usize> {
    let mut parameters = Vec::new();
    let mut total_bytes = 0;
    while !section.is_empty() {
        let (&[format, kind, low, high], rest) = section.split_first_chunk()?;
        let value = usize::from(u16::from_le_bytes([low, high]));
        let payload_len = if format == EIFMT_SVAL { value } else { 0 };
        let (payload, rest) = rest.split_at_checked(payload_len)?;
        section = rest;
        match kind {
            EIATTR_KPARAM_INFO | EIATTR_KPARAM_INFO_V2 => {
                parameters.push(Parameter::parse(kind, payload)?);
            }
            EIATTR_CBANK_PARAM_SIZE => total_bytes = value,
            _ => {}
        }
    }
    let end = parameters.iter().map(|parameter| parameter.end).max().unwrap_or(0);
    let count = parameters.iter().map(|parameter| parameter.index + 1).max().unwrap_or(0);
    (end == total_bytes && count == parameters.len()).then_some(count)
}

struct Parameter {
    /// The parameter's position in the list, counted from 0.
    index: usize,
    /// The offset of the first byte after the parameter.
    end: usize,
}

impl Parameter {
    /// Parses a payload, which has the index at byte 4 and the offset at byte 6. The size is at
    /// byte 8 in the second version, and in the upper 14 bits at byte 10 in the first.
    fn parse(kind: u8, payload: &[u8]) -> Option<Self> {
        let u16_at = |start: usize| {
            Some(usize::from(u16::from_le_bytes(*payload.get(start..)?.first_chunk()?)))
        };
        let size = if kind == EIATTR_KPARAM_INFO_V2 { u16_at(8)? } else { u16_at(10)? >> 2 };
        Some(Self { index: u16_at(4)?, end: u16_at(6)? + size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_in_ptx_are_counted_regardless_of_formatting() {
        let text = r#".version 8.0
            .file 1 ".entry quoted(.param .b8 a)"
            // .entry commented(.param .b8 a)
            .func (.param .b32 result) helper(.param .b32 a) { ret; }
            .entry bare .maxntid 1, 1, 1 { .param .b32 local; ret; }
            .entry empty() { ret; }
            .visible.entry two(.param.u64 .ptr.global a, /* .param */ .param .align 4 .b8 b[12]) {}"#;
        let expected = [("bare", 0), ("empty", 0), ("two", 2)];
        assert_eq!(count_in_ptx(text), expected.map(|(name, count)| (name.into(), count)).into());
    }

    #[test]
    fn inconsistent_attributes_give_no_count() {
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
