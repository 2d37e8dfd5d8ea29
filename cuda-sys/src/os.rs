//! Every call to the operating system that does not go through `std`: the dynamic loader, and the
//! hooks for `exit` and `fork`.

use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::{self, ManuallyDrop};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

/// A shared library that is never unloaded, because resolved functions point into it.
pub(crate) struct SharedLibrary(ManuallyDrop<Library>);

impl SharedLibrary {
    /// Loads `file`, or returns the loader's error message. If `file` is a bare name, the system
    /// loader searches for it.
    pub(crate) fn open(file: &Path) -> Result<Self, String> {
        Self::open_with_flags(file, 0)
    }

    /// Like [`open`](Self::open), but fails unless the library exports `required_symbol`.
    pub(crate) fn open_checked(file: &Path, required_symbol: &CStr) -> Result<Self, String> {
        let library = Self::open(file)?;
        if library.symbol(required_symbol).is_null() {
            return Err(format!("{} has no {}", file.display(), required_symbol.to_string_lossy()));
        }
        Ok(library)
    }

    /// Returns the library `file` if the process has already loaded it.
    pub(crate) fn already_loaded(file: &Path) -> Option<Self> {
        Self::open_with_flags(file, libc::RTLD_NOLOAD).ok()
    }

    fn open_with_flags(file: &Path, flags: c_int) -> Result<Self, String> {
        // SAFETY: the file is already loaded, or is NVIDIA's library, or is a replacement that the
        // user named. We trust its initialisers just as we trust its functions.
        let opened =
            unsafe { Library::open(Some(file.as_os_str()), RTLD_LAZY | RTLD_LOCAL | flags) };
        match opened {
            Ok(library) => Ok(Self(ManuallyDrop::new(library))),
            Err(error) => Err(error.source().unwrap_or(&error).to_string()),
        }
    }

    /// Returns the address of the symbol `name`, or null if the library does not have it.
    pub(crate) fn symbol(&self, name: &CStr) -> *mut c_void {
        // SAFETY: the symbol is only used as an untyped address.
        let symbol = unsafe { self.0.get::<*mut c_void>(name) };
        symbol.map_or(ptr::null_mut(), |symbol| symbol.into_raw())
    }

    /// Returns the path by which the library that defines `symbol` was loaded.
    pub(crate) fn path_of(&self, symbol: &CStr) -> Option<PathBuf> {
        // SAFETY: a `SharedLibrary` is never unloaded, and neither are its dependencies.
        unsafe { path_containing(self.symbol(symbol)) }
    }

    /// Like [`path_of`](Self::path_of), but with symbolic links resolved.
    pub(crate) fn canonical_path_of(&self, symbol: &CStr) -> Option<PathBuf> {
        let path = self.path_of(symbol)?;
        Some(path.canonicalize().unwrap_or(path))
    }

    /// Returns the address at which the library that defines `symbol` is mapped.
    pub(crate) fn base_address_of(&self, symbol: &CStr) -> Option<*mut u8> {
        Some(address_info(self.symbol(symbol))?.dli_fbase.cast())
    }
}

/// Asks the loader about the library that contains `address`.
fn address_info(address: *mut c_void) -> Option<libc::Dl_info> {
    // SAFETY: `Dl_info` is four pointers, which may be null, and `dladdr` accepts any address.
    unsafe {
        let mut info = mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info)
    }
}

/// Returns the path by which the library that contains `address` was loaded.
///
/// # Safety
///
/// That library must stay loaded during the call.
unsafe fn path_containing(address: *mut c_void) -> Option<PathBuf> {
    // SAFETY: `dli_fname` is a C string that lives as long as the library is loaded.
    let path = unsafe { CStr::from_ptr(address_info(address)?.dli_fname) };
    Some(OsStr::from_bytes(path.to_bytes()).into())
}

/// If this crate is part of a plugin, prevents that plugin from being unloaded.
pub(crate) fn keep_own_code_loaded() {
    // SAFETY: the address is that of this function, whose code is loaded while it runs.
    if let Some(path) = unsafe { path_containing(keep_own_code_loaded as *mut c_void) } {
        let _ = SharedLibrary::open_with_flags(&path, libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
    }
}

// The `libc` crate declares neither of these.
unsafe extern "C" {
    /// Like `atexit`, but the handler receives the exit status and `argument`.
    pub(crate) fn on_exit(
        handler: extern "C" fn(c_int, *mut c_void),
        argument: *mut c_void,
    ) -> c_int;

    /// Registers the destructor of a C++ global object, for `exit` to run.
    pub(crate) fn __cxa_atexit(
        destructor: *mut c_void,
        argument: *mut c_void,
        library: *mut c_void,
    ) -> c_int;
}

/// Flushes the C library's streams and ends the process without running any more exit handlers.
pub(crate) fn exit_immediately(status: c_int) -> ! {
    // SAFETY: `fflush` takes a null pointer to mean every stream, and `_exit` has no requirements.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(status)
    }
}

/// Makes every `fork` call `before` first, and `after` in both the parent and the child.
///
/// # Safety
///
/// `after` must be safe to run in the child of a process with several threads.
pub(crate) unsafe fn around_fork(before: extern "C" fn(), after: extern "C" fn()) {
    // SAFETY: the caller guarantees that the child can run `after`.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}

/// Returns whether the calling thread is the one that started the process.
pub(crate) fn is_main_thread() -> bool {
    // With `rustix` for this one call, every other crate's build would have to wait for `rustix`.
    // SAFETY: the call has no arguments, and cannot fail.
    let thread = unsafe { libc::syscall(libc::SYS_gettid) };
    thread == i64::from(std::process::id())
}
