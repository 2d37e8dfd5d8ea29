//! The state of every path that a compilation could have read, and whether it still holds.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{iter, thread};

use crate::cache::digest;
use crate::sync::lock;

/// For this long after a change, another may leave a file's times as they are. FAT counts in twos.
const UNSETTLED_SECONDS: i64 = 3;
/// Each costs a system call, and a hit costs little else. This many pay for starting a thread.
const PATHS_FOR_A_THREAD: usize = 700;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Dependencies(pub(crate) Vec<(PathBuf, State)>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// There is nothing here, so a header that appears could shadow another.
    Absent,
    /// A folder, which an include of its name passes over.
    Folder,
    /// A file, or a folder of which any member could be included.
    Read(Contents),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    /// Of a file's bytes, or a folder's names.
    pub(crate) digest: u128,
    /// The device, inode, size and times from before it was read.
    pub(crate) stamp: [u64; 7],
    /// Whether any later change alters the stamp, so that it need not be read again to be checked.
    pub(crate) is_settled: bool,
}

/// Later is worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Same,
    /// The same, and now quicker to check.
    Settled,
    /// The same, though it has been written or copied since.
    Touched,
    Changed,
}

impl Dependencies {
    /// Compares them with the disk, and brings the stamps of unchanged contents up to date.
    pub(crate) fn check(&mut self) -> Verdict {
        let helpers = (self.0.len() / PATHS_FOR_A_THREAD).min(7);
        let batches = Mutex::new(self.0.chunks_mut(64));
        let work = || {
            let next = || lock(&batches).next();
            let verdicts = iter::from_fn(next).flatten().map(|(path, state)| state.check(path));
            verdicts.max().unwrap_or(Verdict::Same)
        };
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers = Vec::from_iter((0..helpers).filter_map(start));
            let theirs =
                helpers.into_iter().map(|helper| helper.join().unwrap_or(Verdict::Changed));
            theirs.fold(work(), Verdict::max)
        })
    }
}

impl State {
    fn check(&mut self, path: &Path) -> Verdict {
        match (self, look(path)) {
            (Self::Absent, Ok(None)) => Verdict::Same,
            (Self::Folder, Ok(Some(now))) if now.is_dir() => Verdict::Same,
            (Self::Read(contents), Ok(Some(now))) => contents.check(path, &now),
            _ => Verdict::Changed,
        }
    }
}

/// None if nothing is there. What is neither a file nor a folder, such as a pipe, is an error.
pub(super) fn look(path: &Path) -> io::Result<Option<Metadata>> {
    use io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    match fs::metadata(path) {
        Ok(found) if found.is_file() || found.is_dir() => Ok(Some(found)),
        Ok(_) => Err(io::ErrorKind::Unsupported.into()),
        Err(e) if matches!(e.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

impl Contents {
    /// Also gives a file's bytes, or a folder's names, each followed by a NUL.
    pub(super) fn read(path: &Path, found: &Metadata) -> io::Result<(Self, Vec<u8>)> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let is_settled = found.ctime() < now.cast_signed() - UNSETTLED_SECONDS;
        let mut bytes = Vec::new();
        if found.is_dir() {
            let names = fs::read_dir(path)?.map(|member| Ok(member?.file_name()));
            let mut names = names.collect::<io::Result<Vec<OsString>>>()?;
            names.sort();
            bytes.extend(names.iter().flat_map(|name| name.as_bytes().iter().chain(&[0])));
        } else {
            bytes.try_reserve_exact(found.len() as usize + 1)?;
            fs::File::open(path)?.take(found.len() + 1).read_to_end(&mut bytes)?;
            // The kernel's own files have no fixed size, and change without a trace.
            if bytes.len() as u64 != found.len() {
                return Err(io::ErrorKind::Unsupported.into());
            }
        }
        let digest = digest(&bytes) ^ u128::from(found.is_dir());
        Ok((Self { digest, stamp: stamp(found), is_settled }, bytes))
    }

    fn check(&mut self, path: &Path, found: &Metadata) -> Verdict {
        if self.is_settled && self.stamp == stamp(found) {
            return Verdict::Same;
        }
        let now = match Self::read(path, found) {
            Ok((now, _)) if now.digest == self.digest => now,
            _ => return Verdict::Changed,
        };
        let verdict = match (now.stamp == self.stamp, now.is_settled) {
            (false, _) => Verdict::Touched,
            (true, true) => Verdict::Settled,
            (true, false) => Verdict::Same,
        };
        *self = now;
        verdict
    }
}

fn stamp(found: &Metadata) -> [u64; 7] {
    let times = [found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()];
    let [a, b, c, d] = times.map(i64::cast_unsigned);
    [found.dev(), found.ino(), found.len(), a, b, c, d]
}
