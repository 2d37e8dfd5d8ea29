//! Choosing between NVRTC 12 and 13 where both are installed.
//!
//! A driver of CUDA 12 cannot load what NVRTC 13 makes, and NVRTC 13 cannot compile for devices
//! before `sm_75`. One process can therefore need both. Each has its own nvJitLink and headers.

use std::cell::Cell;
use std::sync::OnceLock;

use super::driver;
use super::nvrtc::{self, Installation};
use crate::activity::Activity;
use crate::{Arch, Result};

/// The oldest architecture that NVRTC 13 compiles for.
const OLDEST_OF_13: Arch = Arch::new(7, 5);

static DEFAULT: OnceLock<Installation> = OnceLock::new();
/// The first installation of the major version that the default does not have.
static ALTERNATIVE: OnceLock<Option<Installation>> = OnceLock::new();

thread_local! {
    /// Takes the place of the default during [`with_compiler`].
    static SELECTED: Cell<Option<&'static Installation>> = const { Cell::new(None) };
}

impl Installation {
    /// Finds the process's default NVRTC, unless it has been found. Blocks while it searches the
    /// disk.
    ///
    /// If that would be NVRTC 13 and NVRTC 12 is installed too, it asks the driver for its version,
    /// and takes NVRTC 12 for a driver of CUDA 12. The driver is not initialised.
    ///
    /// # Errors
    ///
    /// [`CompilerNotFound`](crate::ErrorKind::CompilerNotFound), listing every place tried.
    /// [`Forbidden`](crate::ErrorKind::Forbidden) if it has to search while the process exits, or
    /// in the child of a `fork` that happened while another thread was compiling.
    pub fn get() -> Result<&'static Self> {
        if let Some(chosen) = SELECTED.get().or(DEFAULT.get()) {
            return Ok(chosen);
        }
        let _activity = Activity::begin()?;
        let first = nvrtc::search(13)?;
        let older = if first.has_major(12) { None } else { first.search_alternative() };
        let chosen = older.filter(|_| driver::peek_major_version() == Some(12)).unwrap_or(first);
        Ok(DEFAULT.get_or_init(|| chosen))
    }

    /// As [`get`](Self::get), but passes over versions whose output a driver of this `major`
    /// version cannot load. If the default has been found and is too new, it is returned only if no
    /// older one is installed.
    ///
    /// # Errors
    ///
    /// As `get`.
    pub fn for_driver(major: u32) -> Result<&'static Self> {
        let default = match DEFAULT.get() {
            Some(default) => default,
            None => {
                let _activity = Activity::begin()?;
                let found = nvrtc::search(major)?;
                DEFAULT.get_or_init(|| found)
            }
        };
        if major < 13 { default.prefer_12() } else { Ok(default) }
    }

    fn has_major(&self, major: u32) -> bool {
        self.major().is_ok_and(|own| own == major)
    }

    /// Returns NVRTC 12 if it is installed, and otherwise `self`.
    fn prefer_12(&'static self) -> Result<&'static Self> {
        let older = if self.has_major(12) { None } else { alternative_to(self)? };
        Ok(older.unwrap_or(self))
    }
}

/// The installation of the other major version, if there is one.
///
/// # Errors
///
/// As [`Activity::begin`].
pub fn alternative_to(nvrtc: &Installation) -> Result<Option<&'static Installation>> {
    let _activity = Activity::begin()?;
    let Some(default) = DEFAULT.get().filter(|default| std::ptr::eq(*default, nvrtc)) else {
        return Ok(DEFAULT.get());
    };
    Ok(ALTERNATIVE.get_or_init(|| default.search_alternative()).as_ref())
}

/// Returns `preferred`, unless it is too new for `arch` and an older NVRTC is installed. Loads
/// neither, so that a hit in the cache stays cheap.
///
/// # Errors
///
/// As [`Activity::begin`].
pub fn compiler_for(arch: Arch, preferred: &'static Installation) -> Result<&'static Installation> {
    if arch < OLDEST_OF_13 { preferred.prefer_12() } else { Ok(preferred) }
}

/// The installation that [`with_compiler`] has selected on this thread.
pub fn selected_compiler() -> Option<&'static Installation> {
    SELECTED.get()
}

/// Runs `work` with `nvrtc` in place of the default on this thread. [`Installation::get`] returns
/// it, and the functions of NVRTC and nvJitLink are its own.
pub fn with_compiler<R>(nvrtc: &'static Installation, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<&'static Installation>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SELECTED.set(self.0);
        }
    }
    let _restore = Restore(SELECTED.replace(Some(nvrtc)));
    work()
}
