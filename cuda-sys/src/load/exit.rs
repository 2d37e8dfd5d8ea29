//! Makes `exit` wait for running compilations before it destroys the compilers' global objects.
//!
//! `exit` runs its handlers in the reverse order of their registration, and each C++ destructor of
//! a global object is such a handler. So ours has to be registered after all of a library's. NVRTC
//! and nvJitLink register most of theirs while they are loaded, but a few in the middle of the
//! first compilation that needs them. To follow those too, the library's calls of `__cxa_atexit`
//! are redirected to a function that registers our handler again after each one.
//!
//! That cannot be done until the library is loaded, which takes some milliseconds. But `exit` runs
//! the calling thread's thread-local destructors before any handler, so one on the main thread
//! covers that time too.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{ptr, thread};

use super::{Loaded, file_containing, imports};
use crate::activity::{finish_before_exit, was_interrupted_by_fork};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn __cxa_atexit(handler: *mut c_void, argument: *mut c_void, owner: *mut c_void) -> c_int;
}

/// Calls `open`, which opens a compiler's library, and has `exit` wait for activities before it
/// runs any of that library's handlers. `export` is any function of the library.
pub(super) fn open_guarded<E>(
    export: &CStr,
    open: impl FnOnce() -> Result<Loaded, E>,
) -> Result<Loaded, E> {
    // If this code is in a plugin, it must stay loaded for as long as our functions can be called.
    if let Some(own_file) = file_containing(handler as *mut c_void) {
        let _ = Loaded::open(own_file.as_os_str(), libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
    }
    lock_loading();
    let library = open().inspect(|library| {
        if let Some(slot) = imports::slot(library, export, c"__cxa_atexit") {
            slot.store(register_and_follow as *mut c_void, Ordering::Release);
        }
        register_handler();
    });
    unlock_loading();
    library
}

fn register_handler() {
    // SAFETY: the handler ignores its argument, and `open_guarded` has kept its code loaded.
    unsafe { on_exit(handler, ptr::null_mut()) };
}

extern "C" fn handler(status: c_int, _: *mut c_void) {
    if was_interrupted_by_fork() {
        // The compiler's destructors come next, and they would wait for locks that nobody can
        // release. The C library has no way to skip only those.
        // SAFETY: a null pointer stands for every stream, and the process is ending anyway.
        unsafe {
            libc::fflush(ptr::null_mut());
            libc::_exit(status);
        }
    }
    finish_before_exit();
}

/// # Safety
///
/// As `__cxa_atexit`.
unsafe extern "C" fn register_and_follow(
    destructor: *mut c_void,
    argument: *mut c_void,
    owner: *mut c_void,
) -> c_int {
    // SAFETY: the caller meant these arguments for this function.
    let status = unsafe { __cxa_atexit(destructor, argument, owner) };
    register_handler();
    status
}

/// Held while a library is being loaded, and during a `fork`. Loading registers thousands of
/// destructors, and a child that inherited the C library's lock on their list could not exit. This
/// is not a `Mutex`, because one function locks it and another unlocks it.
static IS_LOADING: AtomicBool = AtomicBool::new(false);

extern "C" fn lock_loading() {
    while IS_LOADING.swap(true, Ordering::Acquire) {
        thread::sleep(Duration::from_micros(100));
    }
}

extern "C" fn unlock_loading() {
    IS_LOADING.store(false, Ordering::Release);
}

/// Runs when the program starts, because the main thread may never call this crate.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = at_start;

extern "C" fn at_start() {
    struct WaitsWhenDropped;
    impl Drop for WaitsWhenDropped {
        fn drop(&mut self) {
            finish_before_exit();
        }
    }
    thread_local!(static AT_EXIT: WaitsWhenDropped = const { WaitsWhenDropped });

    // SAFETY: the handlers only sleep and use an atomic.
    unsafe { libc::pthread_atfork(Some(lock_loading), Some(unlock_loading), Some(unlock_loading)) };
    // A plugin can be loaded by any thread, and another thread's end is not the process's.
    // SAFETY: neither call has requirements.
    if unsafe { libc::syscall(libc::SYS_gettid) == libc::getpid().into() } {
        AT_EXIT.with(|_| ());
    }
}
