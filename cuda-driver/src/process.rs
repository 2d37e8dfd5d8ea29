//! When the driver may be called: not in a host callback, a forked child or an exiting process.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cuda_sys::driver as sys;

use crate::{Error, ErrorKind, Result};

// The bits of `STATE`.
const FORKED: u8 = 1;
const EXITING: u8 = 2;
/// Another library has let go of some memory, and its last work on that has yet to be noted.
const HAS_ENDED_EXPORTS: u8 = 4;

const IN_CALLBACK: u32 = 1;
const CAPTURING: u32 = 2;

/// One word, so that a launch looks only once.
static STATE: AtomicU8 = AtomicU8::new(0);

thread_local! {
    /// `IN_CALLBACK`, and `CAPTURING` for each open capture, so that a launch looks at one word.
    static DOING: Cell<u32> = const { Cell::new(0) };
}

/// Starts the driver. A failure is not remembered.
pub(crate) fn init() -> Result<()> {
    extern "C" fn forked() {
        STATE.fetch_or(FORKED, Relaxed);
    }
    extern "C" fn exiting() {
        // A forked child has no other thread, and their locks may be held for good.
        if STATE.fetch_or(EXITING, Relaxed) & FORKED == 0 {
            crate::reclaim::finish_before_exit();
        }
    }
    static HANDLERS: Once = Once::new();

    check()?;
    // SAFETY: zero is the only valid flag.
    unsafe { sys::cuInit(0) }.map_err(|error| {
        if error.code() != Some(sys::CUresult::CUDA_ERROR_NOT_INITIALIZED.0) {
            return error;
        }
        // Our handler cannot know of a fork that came before our first call.
        error.context(
            "starting CUDA, which cannot be done in the child of a `fork` if any library had \
             started it in the parent; that is the likely cause, so start a new program with `exec`",
        )
    })?;
    // SAFETY: the handler for a fork only changes an atomic. Being registered after the driver's
    // own exit handlers, ours runs before them.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        libc::atexit(exiting);
    });
    Ok(())
}

/// Whether this is neither a forked child nor an exiting process.
#[inline]
pub(crate) fn is_running() -> bool {
    STATE.load(Relaxed) & (FORKED | EXITING) == 0
}

/// Whether the driver may be called.
#[inline]
pub fn is_allowed() -> bool {
    is_running() && DOING.get() & IN_CALLBACK == 0
}

/// Whether the driver may be called, this thread has no capture open, and no export has just ended.
#[inline]
pub(crate) fn is_ordinary() -> bool {
    STATE.load(Acquire) == 0 && DOING.get() == 0
}

#[inline]
pub(crate) fn has_ended_exports() -> bool {
    STATE.load(Acquire) & HAS_ENDED_EXPORTS != 0
}

pub(crate) fn set_has_ended_exports(has_some: bool) {
    if has_some {
        STATE.fetch_or(HAS_ENDED_EXPORTS, Release);
    } else {
        STATE.fetch_and(!HAS_ENDED_EXPORTS, Release);
    }
}

#[inline]
pub(crate) fn is_capturing() -> bool {
    DOING.get() >= CAPTURING
}

pub(crate) fn set_open_captures(count: usize) {
    DOING.set(DOING.get() & IN_CALLBACK | (count as u32 * CAPTURING));
}

pub(crate) fn is_forked() -> bool {
    STATE.load(Relaxed) & FORKED != 0
}

/// Fails with [`ErrorKind::Forbidden`] where the driver may not be called. Call it before taking
/// a lock: in a forked child, the lock's holder may be gone.
#[inline]
pub fn check() -> Result<()> {
    if is_allowed() { Ok(()) } else { Err(refusal()) }
}

#[cold]
fn refusal() -> Error {
    let message = if is_forked() {
        "CUDA cannot be used in the child of a `fork`; start a new program with `exec`"
    } else if is_running() {
        "CUDA cannot be used inside a host callback"
    } else {
        "CUDA cannot be used while the process exits"
    };
    Error::new(ErrorKind::Forbidden, message)
}

/// Runs `callback`, which must not unwind, with driver calls forbidden.
pub(crate) fn as_callback(callback: impl FnOnce()) {
    let outer = DOING.replace(DOING.get() | IN_CALLBACK);
    callback();
    DOING.set(outer);
}
