//! How keys and entries are spelled: numbers in eight bytes, least significant first, and a count
//! before each string and list.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use twox_hash::XxHash3_128;

pub(crate) fn digest(bytes: &[u8]) -> u128 {
    XxHash3_128::oneshot(bytes)
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Writer(Vec<u8>);

impl Writer {
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn number(&mut self, number: u64) {
        self.0.extend(number.to_le_bytes());
    }

    pub(crate) fn digest(&mut self, digest: u128) {
        self.0.extend(digest.to_le_bytes());
    }

    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.number(bytes.as_ref().len() as u64);
        self.0.extend_from_slice(bytes.as_ref());
    }

    pub(crate) fn path(&mut self, path: &Path) {
        self.bytes(path.as_os_str().as_bytes());
    }

    pub(crate) fn list<I: ExactSizeIterator>(&mut self, all: I, each: impl Fn(&mut Self, I::Item)) {
        self.number(all.len() as u64);
        all.for_each(|item| each(self, item));
    }
}

/// Gives None at anything that a `Writer` cannot have written.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn number(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    pub(super) fn digest(&mut self) -> Option<u128> {
        Some(u128::from_le_bytes(self.0.split_off(..16)?.try_into().ok()?))
    }

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?.try_into().ok()?;
        self.0.split_off(..len)
    }

    pub(super) fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?.into()).ok()
    }

    pub(super) fn list<T>(&mut self, each: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| each(self)).collect()
    }
}
