//! Passing file descriptors to and from the driver.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use cuda_driver::{Device, Result, ext};

/// Calls `export` with the place where the driver is to write a new file descriptor. Returns a
/// duplicate of that descriptor which is closed on `exec`.
///
/// # Safety
///
/// If `export` succeeds, it must have written a file descriptor that nothing else owns.
pub(super) unsafe fn export_file(
    device: &Device,
    export: impl FnOnce(*mut c_void) -> Result<()>,
) -> Result<OwnedFd> {
    let mut raw = -1;
    ext::device::enter(device, || export((&raw mut raw).cast()))?;
    // SAFETY: `export` has succeeded, so `raw` is an open file descriptor that nothing else owns.
    let file = unsafe { OwnedFd::from_raw_fd(raw) };
    Ok(file.try_clone()?)
}

/// Converts a file descriptor to the form that the driver's import calls take.
pub(super) fn as_os_handle(file: &OwnedFd) -> *mut c_void {
    ptr::without_provenance_mut(file.as_raw_fd() as usize)
}
