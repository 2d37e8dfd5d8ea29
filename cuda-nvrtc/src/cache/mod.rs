//! Images that have been made before.

mod disk;
mod entry;
mod memory;
mod wire;

use std::path::{self, Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fmt};

use cuda_sys::ext::{Activity, Located};
use disk::Disk;
use memory::{Memory, Outcome};
pub(crate) use wire::{Writer, digest};

use crate::includes::{Dependencies, Verdict};
use crate::sync::lock;
use crate::{Error, ErrorKind, Image, Result};

const MOST_IN_MEMORY: u64 = 64 << 20;
const DEFAULT_MIB: u64 = 1024;

/// Keeps compiled and linked images in memory and on disk. A clone is the same cache.
///
/// An image is reused only for the same source, options, target, names and compiler, and only while
/// no header that it could have included has changed, appeared or gone. Whatever is wrong with the
/// disk, the image is made again and no error is returned; [`statistics`](Self::statistics) tell.
///
/// ```
/// use cuda_nvrtc::{Arch, Cache, Program};
///
/// let cache = Cache::in_memory(1 << 20);
/// let program = Program::new("__global__ void k() {}").cache(&cache);
/// program.to_cubin(Arch::new(9, 0))?;
/// program.to_cubin(Arch::new(9, 0))?;
/// assert_eq!((cache.statistics().misses, cache.statistics().memory_hits), (1, 1));
/// # Ok::<(), cuda_nvrtc::Error>(())
/// ```
#[derive(Clone)]
pub struct Cache(Arc<Parts>);

struct Parts {
    memory: Option<Memory>,
    disk: Option<Disk>,
    statistics: Mutex<CacheStatistics>,
}

/// What a [`Cache`] has done in this process.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CacheStatistics {
    /// Images that came from memory, or from another thread that was making them.
    pub memory_hits: u64,
    /// Images that came from the disk.
    pub disk_hits: u64,
    /// Times that the compiler or the linker was needed.
    pub misses: u64,
    /// Why the last entry that could not be written was not.
    pub disk_error: Option<Error>,
}

/// All that decides an image, apart from files. It is stored and compared whole.
pub(crate) type Key = Writer;

impl Key {
    /// Starts the key of a `task` that `tool` does.
    pub(crate) fn new(task: &str, tool: &Located) -> Self {
        let mut key = Self::default();
        key.bytes(task);
        key.path(tool.path());
        key.list(tool.size_and_mtime().into_iter(), Self::number);
        key
    }
}

/// The result of a miss.
pub(crate) struct Made {
    pub(crate) image: Result<Image>,
    /// As they were before it was made. None keeps it out of the cache.
    pub(crate) dependencies: Option<Dependencies>,
}

impl Cache {
    /// The cache that programs and linkers use unless they are given another.
    ///
    /// Its folder is `cuda-core` in `XDG_CACHE_HOME` or `~/.cache`. `CUDA_CORE_CACHE` names
    /// another, or is `off`. It holds 1,024 MiB, or `CUDA_CORE_CACHE_MIB`. The variables are read
    /// once.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if `CUDA_CORE_CACHE_MIB` is no number, and
    /// [`ErrorKind::Forbidden`] as for [`Program::to_cubin`](crate::Program::to_cubin).
    pub fn global() -> Result<&'static Self> {
        static GLOBAL: LazyLock<Result<Cache>> = LazyLock::new(Cache::from_variables);
        let _activity = Activity::begin()?;
        GLOBAL.as_ref().map_err(Error::clone)
    }

    /// A cache of at most `max_bytes` in `folder`, which is made when it is needed. Up to 64 MiB
    /// are kept in memory too. What was used least recently goes first.
    pub fn new(folder: impl AsRef<Path>, max_bytes: u64) -> Self {
        let folder = path::absolute(Path::new(".").join(&folder));
        let disk = folder.ok().map(|folder| Disk::new(folder, max_bytes));
        Self::of(Some(Memory::new(max_bytes.min(MOST_IN_MEMORY))), disk)
    }

    /// A cache of about `max_bytes` that writes no file.
    pub fn in_memory(max_bytes: u64) -> Self {
        Self::of(Some(Memory::new(max_bytes)), None)
    }

    /// A cache that keeps nothing.
    pub fn off() -> Self {
        Self::of(None, None)
    }

    /// Its folder, if it has one. That can be deleted at any time.
    pub fn folder(&self) -> Option<&Path> {
        Some(&self.0.disk.as_ref()?.root)
    }

    /// What it has done in this process.
    pub fn statistics(&self) -> CacheStatistics {
        match Activity::begin() {
            Ok(_activity) => lock(&self.0.statistics).clone(),
            // In a forked child, the thread that holds the lock may not exist.
            Err(_) => self.0.statistics.try_lock().map(|now| now.clone()).unwrap_or_default(),
        }
    }

    fn of(memory: Option<Memory>, disk: Option<Disk>) -> Self {
        Self(Arc::new(Parts { memory, disk, statistics: Mutex::default() }))
    }

    fn from_variables() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let mib = variable("CUDA_CORE_CACHE_MIB").map_or(Ok(DEFAULT_MIB), |value| {
            value.to_string_lossy().trim().parse().map_err(|_| {
                let message = format!("CUDA_CORE_CACHE_MIB is {value:?}, and must be a number");
                Error::new(ErrorKind::InvalidArgument, message)
            })
        })?;
        let absolute = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let chosen = variable("CUDA_CORE_CACHE");
        let folder = match chosen.as_ref().map(|c| c.to_string_lossy().to_lowercase()).as_deref() {
            Some("off" | "0" | "false" | "no" | "none") => return Ok(Self::off()),
            None | Some("on" | "1" | "true" | "yes") => absolute("XDG_CACHE_HOME")
                .or_else(|| Some(env::home_dir()?.join(".cache")))
                .map(|folder| folder.join("cuda-core")),
            Some(_) => chosen.map(PathBuf::from),
        };
        let bytes = mib.saturating_mul(1 << 20);
        let with_no_folder = || Self::in_memory(bytes.min(MOST_IN_MEMORY));
        Ok(folder.map_or_else(with_no_folder, |folder| Self::new(folder, bytes)))
    }

    pub(crate) fn or_global(cache: Option<&Self>) -> Result<&Self> {
        match cache {
            Some(cache) => Ok(cache),
            None => Self::global(),
        }
    }

    /// The image for `key`, which `make` makes if need be. With no key, it always does.
    pub(crate) fn get(&self, key: Option<Key>, make: impl Fn() -> Made) -> Result<Image> {
        let make = || {
            lock(&self.0.statistics).misses += 1;
            make()
        };
        let (Some(key), Some(memory)) = (key, &self.0.memory) else { return make().image };
        loop {
            let (flight, mut is_ours) = (memory.join(&key), false);
            let outcome = flight.get_or_init(|| {
                is_ours = true;
                let Made { image, dependencies } =
                    self.load(&key).unwrap_or_else(|| self.store(&key, make()));
                Outcome { image, dependencies: dependencies.map(Mutex::new) }
            });
            if is_ours {
                memory.land(&key, &flight);
                return outcome.image.clone();
            }
            // If that could not be kept, nor can ours, and the others need not wait for it.
            if outcome.dependencies.is_none() {
                return make().image;
            }
            // Even a flight that we waited for may have set out before a header changed.
            if outcome.is_current() {
                lock(&self.0.statistics).memory_hits += 1;
                self.0.disk.as_ref().and_then(|disk| disk.touch(&key));
                return outcome.image.clone();
            }
            memory.forget(&key, &flight);
        }
    }

    fn load(&self, key: &Key) -> Option<Made> {
        let file = self.0.disk.as_ref()?.read(key)?;
        // SAFETY: only this user can have written the file, and damage does not fit a checksum.
        let (mut dependencies, image) = unsafe { entry::decode(key, &file) }?;
        match dependencies.check() {
            Verdict::Same => {}
            Verdict::Settled | Verdict::Touched => self.write(key, &dependencies, &image),
            Verdict::Changed => return None,
        }
        lock(&self.0.statistics).disk_hits += 1;
        Some(Made { image: Ok(image), dependencies: Some(dependencies) })
    }

    fn store(&self, key: &Key, mut made: Made) -> Made {
        // If a header was written meanwhile, even back to what it was, who knows what NVRTC saw.
        made.dependencies.take_if(|dependencies| dependencies.check() >= Verdict::Touched);
        if let (Ok(image), Some(dependencies)) = (&made.image, &made.dependencies) {
            self.write(key, dependencies, image);
        }
        made
    }

    fn write(&self, key: &Key, dependencies: &Dependencies, image: &Image) {
        let Some(disk) = &self.0.disk else { return };
        if let Err(error) = disk.write(key, entry::encode(key, dependencies, image).as_bytes()) {
            let error = Error::from(error).context(format!("writing to {}", disk.root.display()));
            lock(&self.0.statistics).disk_error = Some(error);
        }
    }
}

/// Of things with a last use and a size, those that must go, oldest first, for `more` bytes to fit
/// in `limit`; and the size of the rest. It leaves a tenth free, so that this is seldom needed.
fn least_recent<T: Ord>(mut all: Vec<(T, u64)>, limit: u64, more: u64) -> (Vec<T>, u64) {
    all.sort();
    let (mut left, mut doomed) = (all.iter().map(|(_, bytes)| bytes).sum::<u64>(), Vec::new());
    for (used, bytes) in all {
        if left + more > limit - limit / 10 {
            left -= bytes;
            doomed.push(used);
        }
    }
    (doomed, left)
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.folder(), &self.0.memory) {
            (Some(folder), _) => write!(f, "cache in {}", folder.display()),
            (None, Some(_)) => f.write_str("cache in memory"),
            (None, None) => f.write_str("no cache"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use super::*;

    /// NVRTC cannot be stalled to show this, since its own front end takes one program at a time.
    #[test]
    fn one_miss_does_not_hold_up_another() {
        let cache = Cache::in_memory(1 << 20);
        let get = |number, meanwhile: &dyn Fn()| {
            let mut key = Key::default();
            key.number(number);
            let make = || {
                meanwhile();
                Made { image: Image::from_ptx(".version 8.0"), dependencies: None }
            };
            cache.get(Some(key), make).unwrap();
        };
        let (done, other) = mpsc::channel();
        thread::scope(|scope| {
            get(1, &|| {
                scope.spawn(|| get(2, &|| done.send(()).unwrap()));
                other.recv_timeout(Duration::from_secs(60)).expect("the second miss never began");
            });
        });
    }
}
