//! Version 1 of the cache's files. `docs/compiling.md` describes it. Entries outlive releases, so
//! neither this nor what goes into a key may change without a new version beside it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cuda_sys::ext::{self, CppType, Name, Passing};

use super::Key;
use super::wire::{Reader, Writer, digest};
use crate::Image;
use crate::includes::{Contents, Dependencies, State};

pub(super) const VERSION: u64 = 1;
const MAGIC: u64 = u64::from_le_bytes(*b"CUDACORE");
const PASSINGS: [Passing; 3] = [Passing::Value, Passing::Read, Passing::Write];

pub(super) fn encode(key: &Key, dependencies: &Dependencies, image: &Image) -> Writer {
    let mut file = Writer::default();
    file.number(MAGIC);
    file.number(VERSION);
    file.bytes(key.as_bytes());
    file.list(dependencies.0.iter(), write_dependency);
    file.bytes(image.as_bytes());
    file.bytes(image.log());
    file.list(ext::names(image).iter(), |file, name| {
        file.bytes(&name.name);
        file.bytes(&name.symbol);
        file.list(name.types.iter(), |file, types| file.list(types.iter(), write_type));
    });
    file.digest(digest(file.as_bytes()));
    file
}

/// None unless `file` is a whole entry for exactly `key`.
///
/// # Safety
///
/// Nobody but this library may have given `file` a valid checksum.
pub(super) unsafe fn decode(key: &Key, file: &[u8]) -> Option<(Dependencies, Image)> {
    let (body, checksum) = file.split_last_chunk()?;
    let mut file = Reader(body);
    let is_whole = digest(body) == u128::from_le_bytes(*checksum);
    (is_whole && file.number()? == MAGIC && file.number()? == VERSION).then_some(())?;
    (file.bytes()? == key.as_bytes()).then_some(())?;
    let dependencies = Dependencies(file.list(read_dependency)?);
    // SAFETY: the checksum shows that these are the bytes of an `Image`.
    let (image, log) = (unsafe { Image::from_bytes(file.bytes()?.into()) }.ok()?, file.text()?);
    let names = file.list(|file| {
        let (name, symbol) = (file.text()?, file.text()?);
        Some(Name { name, symbol, types: file.list(|file| file.list(read_type))?.pop() })
    })?;
    Some((dependencies, ext::annotated(image, names, log)))
}

fn write_dependency(file: &mut Writer, (path, state): &(PathBuf, State)) {
    file.path(path);
    match state {
        State::Absent => file.number(0),
        State::Folder => file.number(1),
        State::Read(contents) => {
            file.number(2 + u64::from(contents.is_settled));
            file.digest(contents.digest);
            file.list(contents.stamp.into_iter(), Writer::number);
        }
    }
}

fn read_dependency(file: &mut Reader) -> Option<(PathBuf, State)> {
    let path = OsStr::from_bytes(file.bytes()?).into();
    let state = match file.number()? {
        0 => State::Absent,
        1 => State::Folder,
        tag @ (2 | 3) => State::Read(Contents {
            is_settled: tag == 3,
            digest: file.digest()?,
            stamp: file.list(Reader::number)?.try_into().ok()?,
        }),
        _ => return None,
    };
    Some((path, state))
}

fn write_type(file: &mut Writer, each: &CppType) {
    file.bytes(&each.name);
    file.number(PASSINGS.iter().take_while(|&&other| other != each.passing).count() as u64);
    file.number(each.bytes);
    file.bytes(&each.element);
    file.number(each.element_bytes);
    file.number(each.is_enum.into());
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
