//! Finding and loading the libraries.

pub(crate) mod choice;
pub(crate) mod driver;
mod exit;
mod imports;
pub(crate) mod located;
pub(crate) mod nvjitlink;
pub(crate) mod nvrtc;
mod places;
mod system;

use std::env;
use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::{self, ManuallyDrop};
use std::os::unix::ffi::OsStrExt;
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

    /// Opens `file`, if it has `telltale`. With no folder it goes to the system loader.
    fn with(telltale: &CStr, file: &Path) -> Result<Self, String> {
        let library = Self::open(file.as_os_str(), 0)?;
        if library.symbol(telltale).is_null() {
            return Err(format!("{} has no {}", file.display(), telltale.to_string_lossy()));
        }
        Ok(library)
    }

    /// The file that a symbol comes from, with links followed.
    fn file_of(&self, name: &CStr) -> Option<PathBuf> {
        let path = file_containing(self.symbol(name))?;
        Some(path.canonicalize().unwrap_or(path))
    }

    /// Null if the library lacks it.
    fn symbol(&self, name: &CStr) -> *mut c_void {
        // SAFETY: the symbol is taken as a bare address.
        let symbol = unsafe { self.0.get::<*mut c_void>(name) };
        symbol.map_or(ptr::null_mut(), |symbol| symbol.into_raw())
    }
}

/// What the system loader knows of the library that contains `address`.
fn describe(address: *mut c_void) -> Option<libc::Dl_info> {
    // SAFETY: `Dl_info` is four pointers, and `dladdr` accepts any address.
    unsafe {
        let mut info = mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info)
    }
}

/// The path by which the library that contains `address` was loaded. That library must stay loaded
/// during the call.
fn file_containing(address: *mut c_void) -> Option<PathBuf> {
    // SAFETY: `dli_fname` is a C string that lives as long as the library is loaded.
    let file = unsafe { CStr::from_ptr(describe(address)?.dli_fname) };
    Some(OsStr::from_bytes(file.to_bytes()).into())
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

    fn open(&mut self, place: &str, file: &Path) -> Option<Loaded> {
        Loaded::with(self.telltale, file).map_err(|reason| self.note(place, &reason)).ok()
    }

    fn failure(self, kind: ErrorKind, what: &str, advice: &str) -> Error {
        Error::new(kind, format!("{what} could not be loaded. {advice} Tried:{}", self.tried))
    }
}
