//! How many parameters the kernels have that have been looked up, as their images say.
//!
//! The counts are kept by the driver's handle, because that is all that a graph's node tells of its
//! kernel.

use std::collections::BTreeMap;

use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};

use crate::base::process;

struct Entry {
    /// The address of the kernel's `CUmodule`.
    module: usize,
    count: usize,
}

/// By the address of the `CUfunction`.
static COUNTS: Mutex<BTreeMap<usize, Entry>, { rank::PARAMETER_COUNTS }> =
    Mutex::new(BTreeMap::new());

pub(crate) fn record(module: sys::CUmodule, function: sys::CUfunction, count: usize) {
    COUNTS.lock().insert(function.addr(), Entry { module: module.addr(), count });
}

/// Returns `None` for another library's kernel, and where the image did not say.
pub(crate) fn get(function: sys::CUfunction) -> Option<usize> {
    COUNTS.lock().get(&function.addr()).map(|entry| entry.count)
}

/// Call this before `module` is unloaded, since the driver then reuses the handles of its kernels.
pub(crate) fn forget(module: sys::CUmodule) {
    // A forked child looks no kernel up, and the lock's holder may not exist there.
    if !process::is_forked() {
        COUNTS.lock().retain(|_, entry| entry.module != module.addr());
    }
}
