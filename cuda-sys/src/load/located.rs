//! A library that is found at once and loaded only when it is called, so that a cached compilation
//! need not load it.

use std::ffi::{CStr, c_void};
use std::fs::{self, File};
use std::io::{self, Read};
use std::iter;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

use super::{Loaded, Search, exit, file_containing, system};
use crate::activity::Activity;
use crate::{Error, ErrorKind, Result};

/// A library's file.
pub struct Located {
    /// With links followed.
    path: PathBuf,
    /// The other paths by which it was reached, from the last link to the first.
    links: Vec<PathBuf>,
    /// As it was found.
    edition: [u64; 3],
    telltale: &'static CStr,
    loaded: OnceLock<Loaded>,
}

/// What an ELF header calls the machine that this is built for.
const MACHINE: Option<u16> = if cfg!(target_arch = "x86_64") {
    Some(libc::EM_X86_64)
} else if cfg!(target_arch = "aarch64") {
    Some(libc::EM_AARCH64)
} else {
    None
};

impl Search {
    /// As [`open`](Self::open), but loads nothing where it can tell which file that would be.
    pub(super) fn locate(&mut self, place: &str, file: &Path) -> Option<Located> {
        if file.parent() == Some(Path::new("")) {
            let mut files = system::candidates(file).into_iter();
            let found = files.find_map(|file| Located::new(&file, self.telltale).ok());
            return found.or_else(|| Located::of(self.open(place, file)?, self.telltale));
        }
        let found = Located::new(file, self.telltale);
        found.map_err(|error| self.note(place, &format!("{}: {error}", file.display()))).ok()
    }
}

impl Located {
    fn new(file: &Path, telltale: &'static CStr) -> io::Result<Self> {
        let mut header = [0; 20];
        let is_elf = file.metadata()?.is_file()
            && File::open(file)?.read(&mut header)? == header.len()
            && header.starts_with(b"\x7fELF\x02");
        if !is_elf || MACHINE.is_some_and(|machine| header[18..] != machine.to_ne_bytes()) {
            return Err(io::Error::other("not a library for this machine"));
        }
        let path = file.canonicalize()?;
        let (links, edition) = (links_to(&path, file), edition(&path)?);
        Ok(Self { path, links, edition, telltale, loaded: OnceLock::new() })
    }

    /// For a library that is loaded already. None if it lacks `telltale`.
    pub(super) fn of(library: Loaded, telltale: &'static CStr) -> Option<Self> {
        let path = library.file_of(telltale)?;
        let links = links_to(&path, &file_containing(library.symbol(telltale))?);
        // A file that was replaced after it was loaded says nothing of what runs.
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let is_replaced = maps.contains(&format!("{} (deleted)", path.display()));
        let edition = edition(&path).ok().filter(|_| !is_replaced).unwrap_or_default();
        let library = exit::open_guarded(telltale, || Ok::<_, ()>(library)).ok()?;
        Some(Self { path, links, edition, telltale, loaded: library.into() })
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file, and then each path that led to it. Where a package manager installs links, the
    /// rest of an installation is beside a link and not beside the file.
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        iter::once(&self.path).chain(&self.links).map(PathBuf::as_path)
    }

    /// Its size and the time of its last change, which tell it from another at the same path.
    pub fn edition(&self) -> [u64; 3] {
        self.edition
    }

    /// Whether the file is still the one that was found.
    pub fn is_unchanged(&self) -> bool {
        edition(&self.path).is_ok_and(|now| now == self.edition)
    }

    /// Loads it if need be. Null if it lacks the symbol.
    pub(super) fn symbol(&self, name: &CStr) -> Result<*mut c_void> {
        if let Some(library) = self.loaded.get() {
            return Ok(library.symbol(name));
        }
        let _activity = Activity::begin()?;
        let open = || Loaded::with(self.telltale, &self.path);
        let library = exit::open_guarded(self.telltale, open).map_err(|reason| {
            let message = format!("{} could not be loaded: {reason}", self.path.display());
            Error::new(ErrorKind::CompilerNotFound, message)
        })?;
        Ok(self.loaded.get_or_init(|| library).symbol(name))
    }
}

/// The paths on the way from `start` to `file`, last first, leaving out `file` itself.
fn links_to(file: &Path, start: &Path) -> Vec<PathBuf> {
    /// The kernel follows no more than this many.
    const MAX_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let chain = iter::successors(path::absolute(start).ok(), follow).take(MAX_LINKS);
    let mut links = Vec::from_iter(chain.filter(|link| link != file));
    links.reverse();
    links
}

fn edition(path: &Path) -> io::Result<[u64; 3]> {
    let file = path.metadata()?;
    Ok([file.len(), file.mtime().cast_unsigned(), file.mtime_nsec().cast_unsigned()])
}
