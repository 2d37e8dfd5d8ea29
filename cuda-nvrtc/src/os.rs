//! Every call to the operating system that does not go through `std`.

use std::ffi::{CStr, CString, c_int};
use std::ptr;

use rustix::process::{self, Resource};

/// Flags for `open` with which it neither follows a symbolic link nor waits for the other end of a
/// pipe.
pub(crate) const NO_FOLLOW_OR_BLOCK: c_int = libc::O_NOFOLLOW | libc::O_NONBLOCK;

pub(crate) fn effective_user_id() -> u32 {
    process::geteuid().as_raw()
}

/// Returns the limit that `ulimit -f` sets, in bytes. Writing past it kills the process.
pub(crate) fn max_file_size() -> u64 {
    process::getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Returns the name of the C library's current locale.
pub(crate) fn locale() -> Option<CString> {
    // SAFETY: a null locale makes this a query. The result is null or a C string, which is copied
    // at once.
    unsafe {
        let name = libc::setlocale(libc::LC_ALL, ptr::null());
        (!name.is_null()).then(|| CStr::from_ptr(name).to_owned())
    }
}

/// Sets the C library's locale for the whole process.
///
/// # Safety
///
/// `setlocale` is not synchronised with other threads' use of the locale, so the program must be
/// able to tolerate a change of locale at this point.
pub(crate) unsafe fn set_locale(name: &CStr) {
    // SAFETY: the name is a C string, and the caller answers for the other threads.
    unsafe { libc::setlocale(libc::LC_ALL, name.as_ptr()) };
}
