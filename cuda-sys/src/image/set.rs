//! [`ImageSet`], and version 1 of the saved form of images, which `docs/embedding.md` describes.
//!
//! Saved images outlive releases. Any change to this form needs a new version alongside this one.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;

use super::code::Image;
use super::encoding::{read_image, write_image};
use super::format::Format;
use crate::arch::Arch;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Reader, Writer, digest};

const MAGIC: [u8; 8] = *b"CUDAIMGS";
const VERSION: u64 = 1;

/// The images of one program for several architectures, with their C++ names and types.
/// `Module::load_best` loads the one that suits a device.
///
/// An image is decoded only when it is needed, so a large set that is embedded in a program costs
/// no more to load than its one image.
#[derive(Clone)]
pub struct ImageSet {
    /// The saved form. The code of each image in it is well formed, if its checksum is right.
    bytes: Cow<'static, [u8]>,
    entries: Vec<Entry>,
}

/// What the table at the start of the saved form says about one image.
#[derive(Clone)]
struct Entry {
    /// It is `None` for an image that was saved alone. The driver then decides where it runs.
    arch: Option<Arch>,
    is_ptx: bool,
    /// Where the encoded image is in the saved form.
    range: Range<usize>,
    checksum: u128,
}

pub(super) fn is_saved_form(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC)
}

impl ImageSet {
    /// Creates a set from images, each with the architecture that it was compiled for.
    pub fn new<'a>(images: impl IntoIterator<Item = (Arch, &'a Image)>) -> Self {
        Self::from_targets(images.into_iter().map(|(arch, image)| (Some(arch), image)))
    }

    pub(super) fn from_targets<'a>(
        images: impl Iterator<Item = (Option<Arch>, &'a Image)>,
    ) -> Self {
        let encoded = Vec::from_iter(images.map(|(arch, image)| {
            let mut body = Writer::default();
            write_image(&mut body, image);
            (arch, image.format(), body)
        }));
        let mut table = Writer::default();
        table.number(u64::from_le_bytes(MAGIC));
        table.number(VERSION);
        table.list(encoded.iter(), |table, (arch, format, body)| {
            table.bytes(arch.map(|arch| arch.to_string()).unwrap_or_default());
            table.number((*format == Format::Ptx).into());
            table.number(body.as_bytes().len() as u64);
            table.digest(digest(body.as_bytes()));
        });
        table.digest(digest(table.as_bytes()));

        let mut bytes = table.as_bytes().to_vec();
        for (_, _, body) in &encoded {
            bytes.extend_from_slice(body.as_bytes());
        }
        let entries = read_table(&bytes).expect("the table was written above");
        Self { bytes: bytes.into(), entries }
    }

    /// Creates a set from its saved form, which is a `Vec<u8>` or a `&'static [u8]` such as
    /// `include_bytes!` gives. The bytes are not copied.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidImage`] if the bytes are not the saved form, are truncated or damaged,
    /// or were written in a later version of that form. Damage inside an image is reported when
    /// that image is used.
    ///
    /// # Safety
    ///
    /// The bytes must not have been forged. Checksums detect accidental damage, but the driver and
    /// the linker trust the offsets inside a binary.
    pub unsafe fn from_bytes(bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self> {
        let bytes = bytes.into();
        let Some(rest) = bytes.strip_prefix(&MAGIC) else {
            return Err(invalid("not a saved set of images; `Image` reads NVIDIA's own formats"));
        };
        if let Some(version) = Reader(rest).number().filter(|&version| version != VERSION) {
            return Err(invalid(format!(
                "the images were saved in version {version} of the format, and this release reads \
                 only version {VERSION}"
            )));
        }
        let entries = read_table(&bytes).ok_or_else(damaged)?;
        Ok(Self { bytes, entries })
    }

    /// Returns the saved form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Decodes each image, in the order in which the set was made.
    pub fn images(&self) -> impl Iterator<Item = Result<Image>> {
        self.entries.iter().map(|entry| self.decode(entry))
    }

    /// Decodes the images that a device of architecture `device` can run, best first. Machine code
    /// comes before PTX, and within each, the code for the newest architecture comes first.
    pub fn images_for(&self, device: Arch) -> impl Iterator<Item = Result<Image>> {
        let mut entries = Vec::from_iter(self.entries.iter().filter(|it| it.runs_on(device)));
        entries.sort_by_key(|entry| (entry.is_ptx, Reverse(entry.arch)));
        entries.into_iter().map(|entry| self.decode(entry))
    }

    pub(super) fn only_image(&self) -> Result<Image> {
        match &self.entries[..] {
            [entry] => self.decode(entry),
            _ => Err(invalid(format!("this is an {self:?}, so read it as an `ImageSet`"))),
        }
    }

    fn decode(&self, entry: &Entry) -> Result<Image> {
        let body = &self.bytes[entry.range.clone()];
        if digest(body) != entry.checksum {
            return Err(damaged());
        }
        // SAFETY: the checksum is right, and the creator of the set guarantees that it is not
        // forged.
        unsafe { read_image(Reader(body)) }.ok_or_else(damaged)
    }
}

impl Entry {
    fn runs_on(&self, device: Arch) -> bool {
        let Some(target) = self.arch else { return true };
        let version = |arch: Arch| (arch.major(), arch.minor());
        if target == target.specific() {
            version(target) == version(device)
        } else if self.is_ptx && target != target.family() {
            version(target) <= version(device)
        } else {
            target.major() == device.major() && target.minor() <= device.minor()
        }
    }
}

/// Decodes the table of a saved form. Returns `None` unless the table is undamaged, and its images
/// fill the rest of `bytes` exactly.
fn read_table(bytes: &[u8]) -> Option<Vec<Entry>> {
    let mut file = Reader(bytes.get(MAGIC.len() + size_of_val(&VERSION)..)?);
    let mut entries = file.list(|file| {
        Some(Entry {
            arch: file.text()?.parse().ok(),
            is_ptx: file.number()? != 0,
            range: 0..file.number()?.try_into().ok()?,
            checksum: file.digest()?,
        })
    })?;
    let table = &bytes[..bytes.len() - file.0.len()];
    if file.digest()? != digest(table) {
        return None;
    }
    let mut end = bytes.len() - file.0.len();
    for entry in &mut entries {
        entry.range = end..end.checked_add(entry.range.len())?;
        end = entry.range.end;
    }
    (end == bytes.len()).then_some(entries)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidImage, message.into())
}

fn damaged() -> Error {
    invalid("the saved images are truncated or damaged, as by a tool that treats them as text")
}

impl fmt::Debug for ImageSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets = Vec::from_iter(self.entries.iter().map(|entry| {
            let kind = if entry.is_ptx { "PTX" } else { "machine code" };
            entry.arch.map_or(kind.into(), |arch| format!("{kind} for {arch}"))
        }));
        write!(f, "ImageSet({})", targets.join(", "))
    }
}
