//! Finding the driver.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{Loaded, Search, variable};
use crate::function::Library;
use crate::{Error, ErrorKind, Result};

pub(crate) static LIBRARY: Library = Library { name: "the CUDA driver", symbol };

enum Source {
    File(Loaded),
    Table(fn(&CStr) -> *mut c_void),
}

static SOURCE: OnceLock<Source> = OnceLock::new();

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
    SOURCE
        .set(Source::Table(table))
        .map_err(|_| Error::new(ErrorKind::Forbidden, "this process already has a CUDA driver"))
}

/// The address of the driver's symbol `name`, or null if it has none. Loads the driver if need be.
///
/// # Errors
///
/// [`ErrorKind::DriverNotFound`], listing what was tried.
pub fn symbol(name: &CStr) -> Result<*mut c_void> {
    let source = match SOURCE.get() {
        Some(source) => source,
        None => {
            let found = find()?;
            SOURCE.get_or_init(|| Source::File(found))
        }
    };
    Ok(match source {
        Source::File(library) => library.symbol(name),
        Source::Table(table) => table(name),
    })
}

/// The driver's file, once it has been loaded from one.
pub fn driver_file() -> Option<PathBuf> {
    if let Source::File(library) = SOURCE.get()? { library.file_of(c"cuInit") } else { None }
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
