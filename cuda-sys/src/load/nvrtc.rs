//! Decides which NVRTC a call goes to, for machines that have both NVRTC 12 and 13.
//!
//! A driver for CUDA 12 cannot load the output of NVRTC 13, and NVRTC 13 cannot compile for devices
//! older than `sm_75`. One process can therefore need both. Each has its own nvJitLink and headers.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

use super::driver;
use super::installation::Installation;
use crate::activity::Activity;
use crate::arch::Arch;
use crate::error::Result;
use crate::function::Library;

pub(crate) static LIBRARY: Library = Library {
    name: "this NVRTC",
    symbol: |name| Installation::get()?.symbol(name),
    caches_addresses: false,
};

/// The oldest architecture that NVRTC 13 compiles for.
const MIN_ARCH_OF_NVRTC_13: Arch = Arch::new(7, 5);

static DEFAULT: OnceLock<Installation> = OnceLock::new();
/// The first installation whose major version differs from that of the default.
static ALTERNATIVE: OnceLock<Option<Installation>> = OnceLock::new();

thread_local! {
    /// The installation that replaces the default during [`with_compiler`].
    static SELECTED: Cell<Option<&'static Installation>> = const { Cell::new(None) };
}

impl Installation {
    /// Returns the process's default NVRTC. The first call searches the disk for it, and blocks
    /// during the search.
    ///
    /// If the search finds NVRTC 13 and NVRTC 12 is also installed, this asks the driver for its
    /// version, and chooses NVRTC 12 if the driver is for CUDA 12. The driver is not initialised.
    ///
    /// # Errors
    ///
    /// - [`CompilerNotFound`](crate::ErrorKind::CompilerNotFound), which lists every place that was
    ///   tried.
    /// - [`Forbidden`](crate::ErrorKind::Forbidden) if a search is needed while the process exits,
    ///   or in the child of a `fork` that happened while another thread was compiling.
    pub fn get() -> Result<&'static Self> {
        if let Some(chosen) = SELECTED.get().or(DEFAULT.get()) {
            return Ok(chosen);
        }
        let _activity = Activity::begin()?;
        let mut chosen = Self::search(13)?;
        if !chosen.is_version_12()
            && let Some(older) = chosen.search_alternative()
            && driver::peek_major_version() == Some(12)
        {
            chosen = older;
        }
        Ok(DEFAULT.get_or_init(|| chosen))
    }

    /// Like [`get`](Self::get), but skips versions whose output a driver of this `major` version
    /// cannot load. If a default has already been chosen and is too new, it is returned only if no
    /// older NVRTC is installed. A library that `CUDA_CORE_NVRTC` names is never skipped.
    ///
    /// # Errors
    ///
    /// The same as for [`get`](Self::get).
    pub fn for_driver(major: u32) -> Result<&'static Self> {
        let default = match DEFAULT.get() {
            Some(default) => default,
            None => {
                let _activity = Activity::begin()?;
                let found = Self::search(major)?;
                DEFAULT.get_or_init(|| found)
            }
        };
        if major < 13 { default.prefer_12() } else { Ok(default) }
    }

    fn is_version_12(&self) -> bool {
        self.major().is_ok_and(|major| major == 12)
    }

    /// Returns NVRTC 12 if it is installed, and otherwise `self`.
    fn prefer_12(&'static self) -> Result<&'static Self> {
        if self.is_version_12() {
            return Ok(self);
        }
        Ok(alternative_to(self)?.unwrap_or(self))
    }
}

/// Returns the installation whose major version differs from that of `nvrtc`, if there is one.
///
/// # Errors
///
/// The same as for [`Activity::begin`].
pub fn alternative_to(nvrtc: &Installation) -> Result<Option<&'static Installation>> {
    let _activity = Activity::begin()?;
    match DEFAULT.get() {
        Some(default) if ptr::eq(default, nvrtc) => {
            Ok(ALTERNATIVE.get_or_init(|| default.search_alternative()).as_ref())
        }
        default => Ok(default),
    }
}

/// Returns `preferred`, unless it is too new for `arch` and an older NVRTC is installed. Loads
/// neither library, so that a cache hit stays cheap, except as [`Installation`] describes.
///
/// # Errors
///
/// The same as for [`Activity::begin`].
pub fn compiler_for(arch: Arch, preferred: &'static Installation) -> Result<&'static Installation> {
    if arch < MIN_ARCH_OF_NVRTC_13 { preferred.prefer_12() } else { Ok(preferred) }
}

/// Returns the installation that [`with_compiler`] has selected on this thread, if any.
pub fn selected_compiler() -> Option<&'static Installation> {
    SELECTED.get()
}

/// Runs `work` with `nvrtc` instead of the default on this thread. Meanwhile [`Installation::get`]
/// returns `nvrtc`, and calls of NVRTC and nvJitLink go to its libraries.
pub fn with_compiler<R>(nvrtc: &'static Installation, work: impl FnOnce() -> R) -> R {
    let previous = SELECTED.replace(Some(nvrtc));
    scopeguard::defer!(SELECTED.set(previous));
    work()
}
