//! Encodes and decodes version 1 of the cache's files, which `docs/compiling.md` describes.
//!
//! Entries outlive releases. Any change to this format or to the contents of a key needs a new
//! version alongside this one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cuda_sys::Image;
use cuda_sys::ext::{self, CppType, Name, Passing};

use super::key::Key;
use crate::includes::{Contents, Dependencies, PathState};
use crate::wire::{Reader, Writer, digest};

pub(super) const VERSION: u64 = 1;
const MAGIC: u64 = u64::from_le_bytes(*b"CUDACORE");

// The tags that give the state of a dependency.
const ABSENT: u64 = 0;
const FOLDER: u64 = 1;
const READ: u64 = 2;
const READ_WITH_RELIABLE_METADATA: u64 = 3;

/// A [`Passing`] is stored as its index in this list.
const PASSINGS: [Passing; 3] = [Passing::Value, Passing::Read, Passing::Write];

pub(super) fn encode(key: &Key, dependencies: &Dependencies, image: &Image) -> Writer {
    let mut file = Writer::default();
    file.number(MAGIC);
    file.number(VERSION);
    file.bytes(key.as_bytes());
    file.list(dependencies.0.iter(), write_dependency);
    file.bytes(image.as_bytes());
    file.bytes(image.log());
    file.list(ext::names(image).iter(), write_name);
    file.digest(digest(file.as_bytes()));
    file
}

/// Decodes an entry. Returns `None` unless `file` is an undamaged entry for exactly `key`.
///
/// # Safety
///
/// If `file` has a valid checksum, [`encode`] must have produced it.
pub(super) unsafe fn decode(key: &Key, file: &[u8]) -> Option<(Dependencies, Image)> {
    let (body, checksum) = file.split_last_chunk()?;
    if digest(body) != u128::from_le_bytes(*checksum) {
        return None;
    }
    let mut file = Reader(body);
    if file.number()? != MAGIC || file.number()? != VERSION || file.bytes()? != key.as_bytes() {
        return None;
    }
    let dependencies = Dependencies(file.list(read_dependency)?);
    // SAFETY: the checksum is valid, so these bytes came from an `Image`.
    let image = unsafe { Image::from_bytes(file.bytes()?.into()) }.ok()?;
    let log = file.text()?;
    let names = file.list(read_name)?;
    Some((dependencies, ext::with_names_and_log(image, names, log)))
}

fn write_dependency(file: &mut Writer, (path, state): &(PathBuf, PathState)) {
    file.path(path);
    match state {
        PathState::Absent => file.number(ABSENT),
        PathState::Folder => file.number(FOLDER),
        PathState::Read(contents) => {
            file.number(if contents.is_metadata_reliable {
                READ_WITH_RELIABLE_METADATA
            } else {
                READ
            });
            file.digest(contents.digest);
            file.list(contents.metadata.into_iter(), Writer::number);
        }
    }
}

fn read_dependency(file: &mut Reader) -> Option<(PathBuf, PathState)> {
    let path = OsStr::from_bytes(file.bytes()?).into();
    let state = match file.number()? {
        ABSENT => PathState::Absent,
        FOLDER => PathState::Folder,
        tag @ (READ | READ_WITH_RELIABLE_METADATA) => PathState::Read(Contents {
            is_metadata_reliable: tag == READ_WITH_RELIABLE_METADATA,
            digest: file.digest()?,
            metadata: file.list(Reader::number)?.try_into().ok()?,
        }),
        _ => return None,
    };
    Some((path, state))
}

fn write_name(file: &mut Writer, name: &Name) {
    file.bytes(&name.name);
    file.bytes(&name.symbol);
    // The `Option` is stored as a list of at most one element.
    file.list(name.types.iter(), |file, types| file.list(types.iter(), write_type));
}

fn read_name(file: &mut Reader) -> Option<Name> {
    Some(Name {
        name: file.text()?,
        symbol: file.text()?,
        types: file.list(|file| file.list(read_type))?.pop(),
    })
}

fn write_type(file: &mut Writer, cpp_type: &CppType) {
    let passing = PASSINGS.iter().position(|&passing| passing == cpp_type.passing);
    file.bytes(&cpp_type.name);
    file.number(passing.expect("the list has every variant") as u64);
    file.number(cpp_type.bytes);
    file.bytes(&cpp_type.element);
    file.number(cpp_type.element_bytes);
    file.number(cpp_type.is_enum.into());
}

fn read_type(file: &mut Reader) -> Option<CppType> {
    Some(CppType {
        name: file.text()?,
        passing: *PASSINGS.get(file.number()? as usize)?,
        bytes: file.number()?,
        element: file.text()?,
        element_bytes: file.number()?,
        is_enum: file.number()? != 0,
    })
}
