//! Finding and loading the libraries.

pub(crate) mod driver;
pub(crate) mod nvjitlink;
pub(crate) mod nvrtc;
mod places;

use std::env;
use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

use crate::{Error, ErrorKind};

/// A variable's value, unless it is unset or empty.
fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// A library that stays loaded, since resolved functions point into it.
struct Loaded(ManuallyDrop<Library>);

impl Loaded {
    fn open(file: &OsStr, flags: c_int) -> Result<Self, String> {
        // SAFETY: the file is NVIDIA's library, or the one that the user named in its place, so
        // its initialisers are trusted as its functions are.
        match unsafe { Library::open(Some(file), RTLD_LAZY | RTLD_LOCAL | flags) } {
            Ok(library) => Ok(Self(ManuallyDrop::new(library))),
            Err(error) => Err(error.source().map_or_else(|| error.to_string(), |e| e.to_string())),
        }
    }

    /// Null if the library lacks it.
    fn symbol(&self, name: &CStr) -> *mut c_void {
        // SAFETY: the symbol is taken as a bare address.
        let symbol = unsafe { self.0.get::<*mut c_void>(name) };
        symbol.map_or(ptr::null_mut(), |symbol| symbol.into_raw())
    }
}

/// One search for one library, which remembers each miss for its error.
struct Search {
    /// A function that tells the library from any other.
    telltale: &'static CStr,
    tried: String,
}

impl Search {
    fn new(telltale: &'static CStr) -> Self {
        Self { telltale, tried: String::new() }
    }

    fn note(&mut self, place: &str, outcome: &str) {
        self.tried += &format!("\n  {place}: {outcome}");
    }

    /// A `file` with no folder goes to the system loader.
    fn open(&mut self, place: &str, file: &Path) -> Option<Loaded> {
        let outcome = match Loaded::open(file.as_os_str(), 0) {
            Ok(library) if !library.symbol(self.telltale).is_null() => return Some(library),
            Ok(_) => format!("{} has no {}", file.display(), self.telltale.to_string_lossy()),
            Err(reason) => reason,
        };
        self.note(place, &outcome);
        None
    }

    fn failure(self, kind: ErrorKind, what: &str, advice: &str) -> Error {
        Error::new(kind, format!("{what} could not be loaded. {advice} Tried:{}", self.tried))
    }
}
