//! Translates each input of a link to PTX or a cubin, so that its symbols can be read.
//!
//! LTO-IR has no public format, and nvcc compresses the code in its files. So nvJitLink links each
//! such input alone, without optimising and without removing unused symbols. The flags for this are
//! not all documented. If nvJitLink rejects them or the input, the input's symbols stay unknown.

use std::ops::Range;

use cuda_sys::{Arch, ErrorKind, Format, Image, Result};

use super::input::Input;
use super::session;
use crate::flags::Flags;

/// Makes link-time optimisation keep every function, and keep it visible to other inputs.
pub(super) const KEEP_FUNCTIONS: &str = "-Xnvvm=--force-device-c";
/// Turns LTO-IR into PTX.
const TO_PTX: &[&str] = &["-lto", "-ptx", "-O0", KEEP_FUNCTIONS];
/// Turns a file from nvcc into a relocatable cubin. nvJitLink 12.4 does not have `-r`.
const TO_RELOCATABLE_CUBIN: &[&str] = &["-r", "-Xptxas=-O0"];
/// Turns a file from nvcc into a cubin that keeps its unused functions. If the file has an
/// undefined symbol, this fails and prints to stderr.
const TO_DEBUG_CUBIN: &[&str] = &["-g"];

/// An input, or one object of a library, whose image is PTX or a cubin if that was possible.
#[derive(Clone)]
pub(super) struct Listing {
    pub(super) input: Input,
    pub(super) is_from_lto_ir: bool,
}

/// The settings of a link that decide which code nvJitLink takes from an input.
#[derive(Clone, Copy)]
pub(super) struct Translator {
    pub(super) arch: Arch,
    pub(super) uses_lto: bool,
}

impl Translator {
    pub(super) fn translate(self, inputs: &[Input]) -> Result<Vec<Listing>> {
        let mut listings: Vec<_> = inputs
            .iter()
            .flat_map(split_library)
            .map(|input| Listing { input, is_from_lto_ir: false })
            .collect();
        // A single input has nothing to conflict with.
        if listings.len() == 1 {
            return Ok(listings);
        }
        for Listing { input, is_from_lto_ir } in &mut listings {
            if self.uses_lto && (input.image.format() == Format::LtoIr || is_from_nvcc(input)) {
                *is_from_lto_ir = self.link_alone(input, TO_PTX, Format::Ptx)?;
            }
            if is_from_nvcc(input) {
                self.link_alone(input, TO_RELOCATABLE_CUBIN, Format::Cubin)?;
            }
        }
        Ok(listings)
    }

    /// Tries again to translate the files from nvcc, in a way that can print to stderr and so is
    /// only fit for explaining a link that has failed.
    pub(super) fn retry_after_failure(self, listings: &[Listing]) -> Vec<Listing> {
        let mut listings = listings.to_vec();
        for listing in listings.iter_mut().filter(|listing| is_from_nvcc(&listing.input)) {
            // The link's own error is the one to report.
            let _ = self.link_alone(&mut listing.input, TO_DEBUG_CUBIN, Format::Cubin);
        }
        listings
    }

    /// Links `input` alone, and replaces its image with the result. Returns `false` if nvJitLink
    /// rejects the input or the flags, and fails if nvJitLink cannot run.
    fn link_alone(self, input: &mut Input, arguments: &[&str], format: Format) -> Result<bool> {
        let mut flags = Flags::default();
        flags.add(format!("-arch={}", self.arch));
        arguments.iter().for_each(|argument| flags.add(argument));
        match session::run(std::slice::from_ref(input), flags, format).0 {
            Ok(image) => input.image = image,
            Err(error)
                if matches!(error.kind(), ErrorKind::Compile | ErrorKind::InvalidArgument) =>
            {
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }
}

fn is_from_nvcc(input: &Input) -> bool {
    matches!(input.image.format(), Format::Fatbin | Format::Object)
}

/// Returns the objects in `input` if it is a library, and otherwise `input` itself. nvJitLink links
/// every object of a library, whether or not it is needed.
fn split_library(input: &Input) -> Vec<Input> {
    if input.image.format() != Format::Library {
        return vec![input.clone()];
    }
    let objects = archive_members(input.image.as_bytes())
        // SAFETY: an `Image` is well formed, so the members of a library are too.
        .filter_map(|member| unsafe { Image::from_bytes(member.into()) }.ok())
        .filter(|image| image.format() == Format::Object);
    let name = |number| format!("object {number} of {}", input.name);
    (1..).zip(objects).map(|(number, image)| Input { name: name(number), image }).collect()
}

/// Returns the contents of each member of an `ar` archive. A member starts at an even offset, with
/// a header that gives its size in decimal.
fn archive_members(archive: &[u8]) -> impl Iterator<Item = &[u8]> {
    const HEADER_LEN: usize = 60;
    const SIZE_FIELD: Range<usize> = 48..58;
    let mut start = b"!<arch>\n".len();
    std::iter::from_fn(move || {
        let (header, rest) = archive.get(start..)?.split_at_checked(HEADER_LEN)?;
        let member = rest.get(..str::from_utf8(&header[SIZE_FIELD]).ok()?.trim().parse().ok()?)?;
        start += HEADER_LEN + member.len().next_multiple_of(2);
        Some(member)
    })
}
