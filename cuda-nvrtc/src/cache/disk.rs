//! The cache's folder, which any number of processes share.
//!
//! Readers take no lock: an entry appears whole, by a rename, and has a checksum besides. A file's
//! time of change is its last use. Writers take turns at a ledger of the bytes in the folder, so
//! that only one that finds it full has to list the folder.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{process, thread};

use super::Key;
use super::entry::VERSION;
use super::wire::digest;

/// A file is counted in whole blocks.
const BLOCK: u64 = 4096;
/// A writer that is stopped in a debugger must not hold up the others' compilations.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Disk {
    pub(super) root: PathBuf,
    /// That of this version of the format.
    folder: PathBuf,
    limit: u64,
}

impl Disk {
    pub(super) fn new(root: PathBuf, limit: u64) -> Self {
        Self { folder: root.join(format!("v{VERSION}")), root, limit }
    }

    /// The entry for `key`, if there is one that no other user can have written.
    pub(super) fn read(&self, key: &Key) -> Option<Vec<u8>> {
        let (mut file, mut bytes) = (self.touch(key)?, Vec::new());
        file.read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// Marks the entry as used.
    pub(super) fn touch(&self, key: &Key) -> Option<File> {
        let file = open_private(File::options().read(true), &self.path(key)).ok()?;
        // A read-only cache still serves.
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    pub(super) fn write(&self, key: &Key, entry: &[u8]) -> io::Result<()> {
        let bytes = (entry.len() as u64).next_multiple_of(BLOCK);
        if bytes > self.limit.min(largest_file()) {
            return Err(io::Error::other(format!("an entry of {bytes} bytes is too large")));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let ledger = Ledger::lock(&self.folder.join("ledger"))?;
        let used = match ledger.get().filter(|used| used.saturating_add(bytes) <= self.limit) {
            Some(used) => used,
            None => self.trim(bytes)?,
        };
        // Charged first, so that a writer that is killed leaves the ledger too high, never too low.
        ledger.set(used + bytes)?;

        let path = self.path(key);
        let draft = path.with_extension(process::id().to_string());
        let _ = fs::remove_file(&draft);
        let write = || {
            let mut file = open_private(File::options().write(true).create_new(true), &draft)?;
            file.write_all(entry)?;
            file.set_modified(SystemTime::now())?;
            fs::rename(&draft, &path)
        };
        write().inspect_err(|_| _ = fs::remove_file(&draft))
    }

    /// Makes room for `more` bytes, and says how many are left in use.
    fn trim(&self, more: u64) -> io::Result<u64> {
        let mut entries = Vec::new();
        for member in fs::read_dir(&self.folder)? {
            let member = member?;
            let (path, Ok(found)) = (member.path(), member.metadata()) else { continue };
            let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
            if stem.len() != 32 || !stem.iter().all(u8::is_ascii_hexdigit) {
                continue;
            }
            // We hold the lock, so a draft's writer is dead.
            if path.extension().is_some() {
                let _ = fs::remove_file(&path);
            } else {
                entries.push(((found.modified()?, path), found.len().next_multiple_of(BLOCK)));
            }
        }
        let (doomed, left) = super::least_recent(entries, self.limit, more);
        for (_, path) in doomed {
            let _ = fs::remove_file(path);
        }
        Ok(left)
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(format!("{:032x}", digest(key.as_bytes())))
    }
}

/// A count of bytes and its complement, locked.
struct Ledger(File);

impl Ledger {
    fn lock(path: &Path) -> io::Result<Self> {
        let file = open_private(File::options().read(true).write(true).create(true), path)?;
        let start = Instant::now();
        // On a file system with no locks, only the count can go wrong.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            if start.elapsed() > PATIENCE {
                return Err(io::Error::other("another process holds the lock"));
            }
            thread::sleep(Duration::from_micros(200));
        }
        Ok(Self(file))
    }

    fn get(&self) -> Option<u64> {
        let mut words = [[0; 8]; 2];
        self.0.read_exact_at(words.as_flattened_mut(), 0).ok()?;
        let [bytes, complement] = words.map(u64::from_le_bytes);
        (bytes == !complement).then_some(bytes)
    }

    fn set(&self, bytes: u64) -> io::Result<()> {
        self.0.write_all_at([bytes, !bytes].map(u64::to_le_bytes).as_flattened(), 0)
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // Closing would not do if another thread has forked meanwhile.
        let _ = self.0.unlock();
    }
}

/// Opens a plain file that only this user can write, since the driver will trust what is in it.
fn open_private(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    // SAFETY: it has no requirements.
    let user = unsafe { libc::geteuid() };
    if !found.is_file() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("{} is not private to this user", path.display())));
    }
    Ok(file)
}

/// Writing past `ulimit -f` would kill the process.
fn largest_file() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: the pointer is valid for a write.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}
