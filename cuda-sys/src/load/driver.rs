//! Finding the driver.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use super::{Loaded, Search, variable};
use crate::function::Library;
use crate::{Error, ErrorKind, Result};

pub(crate) static LIBRARY: Library = Library { name: "the CUDA driver", symbol, is_unique: true };

enum Source {
    File(Loaded),
    Table(fn(&CStr) -> *mut c_void),
}

/// Null until the process has a driver. A `OnceLock` would hang a child that is forked while another
/// thread sets it.
static SOURCE: AtomicPtr<Source> = AtomicPtr::new(ptr::null_mut());

impl Source {
    fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from a leaked box, whose contents never change.
        unsafe { SOURCE.load(Ordering::Acquire).as_ref() }
    }

    /// Makes this the process's driver. Returns false if the process already has one.
    fn make_current(self) -> bool {
        let (none, new) = (ptr::null_mut(), Box::into_raw(Box::new(self)));
        let is_set =
            SOURCE.compare_exchange(none, new, Ordering::AcqRel, Ordering::Acquire).is_ok();
        if !is_set {
            // SAFETY: the box was made above, and has not been shared.
            drop(unsafe { Box::from_raw(new) });
        }
        is_set
    }

    fn symbol(&self, name: &CStr) -> *mut c_void {
        match self {
            Self::File(library) => library.symbol(name),
            Self::Table(table) => table(name),
        }
    }
}

/// Makes `table` this process's driver, in place of a library file. It gives the address of a
/// symbol, or null for one that it lacks.
///
/// # Errors
///
/// [`ErrorKind::Forbidden`] if the process already has a driver.
///
/// # Safety
///
/// Each address must be that of a function that behaves as the driver's function of that name.
pub unsafe fn install(table: fn(&CStr) -> *mut c_void) -> Result<()> {
    if Source::Table(table).make_current() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Forbidden, "this process already has a CUDA driver"))
}

/// The address of the driver's symbol `name`, or null if it has none. Loads the driver if need be.
///
/// # Errors
///
/// [`ErrorKind::DriverNotFound`], listing what was tried.
pub fn symbol(name: &CStr) -> Result<*mut c_void> {
    if Source::current().is_none() {
        Source::File(find()?).make_current();
    }
    Ok(Source::current().expect("it has been set").symbol(name))
}

/// The driver's file, once it has been loaded from one.
pub fn driver_file() -> Option<PathBuf> {
    if let Source::File(library) = Source::current()? { library.file_of(c"cuInit") } else { None }
}

/// The major CUDA version of the driver that the process has, or would get. This does not initialise
/// the driver, and does not prevent a later [`install`].
pub(super) fn peek_major_version() -> Option<u32> {
    const NAME: &CStr = c"cuDriverGetVersion";
    let address = match Source::current() {
        Some(source) => source.symbol(NAME),
        None => find().ok()?.symbol(NAME),
    };
    // SAFETY: the address is null or that of this function.
    let get: Option<crate::driver::cuDriverGetVersion> = unsafe { mem::transmute(address) };
    let mut version = 0;
    // SAFETY: the pointer is valid for a write.
    let status = unsafe { get?(&mut version) };
    (status == crate::driver::CUresult::CUDA_SUCCESS).then_some(version.cast_unsigned() / 1000)
}

fn find() -> Result<Loaded> {
    const VARIABLE: &str = "CUDA_CORE_DRIVER";
    let mut search = Search::new(c"cuInit");
    let found = match variable(VARIABLE) {
        Some(file) => search.open(VARIABLE, &file),
        // The loader prefers a copy that is already in the process. Toolkits, wheels and conda
        // hold no driver, only stubs, so they are not searched.
        None => search.open("the system loader", Path::new("libcuda.so.1")),
    };
    found.ok_or_else(|| {
        let advice = "Install NVIDIA's driver (550 or newer), or name a libcuda.so.1 in \
                      CUDA_CORE_DRIVER. To test with no GPU, name cuda-sim's libcuda_sim.so there.";
        search.failure(ErrorKind::DriverNotFound, "The CUDA driver", advice)
    })
}
