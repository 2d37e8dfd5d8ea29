//! When the driver may be called: not in a host callback, a forked child or an exiting process.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Once, OnceLock};

use cuda_sys::driver as sys;
use cuda_sys::{Error, ErrorKind, Result};

use super::os;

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
    /// During a host callback, where [`clean_up`] sends the actions that it cannot run.
    static DEFER: Cell<Option<fn(Action)>> = const { Cell::new(None) };
}

/// Something that a destructor has to do, and that may call the driver.
pub(crate) type Action = Box<dyn FnOnce() + Send>;

/// Runs when the process exits, once driver calls are forbidden and before the driver shuts down.
pub(crate) static BEFORE_EXIT: OnceLock<fn()> = OnceLock::new();

/// Starts the driver. A failure is not remembered.
pub(crate) fn init() -> Result<()> {
    extern "C" fn forked() {
        STATE.fetch_or(FORKED, Relaxed);
    }
    extern "C" fn exiting() {
        // A forked child has no other thread, and their locks may be held for good.
        let is_forked = STATE.fetch_or(EXITING, Relaxed) & FORKED != 0;
        if !is_forked && let Some(before_exit) = BEFORE_EXIT.get() {
            before_exit();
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
    HANDLERS.call_once(|| {
        // SAFETY: the handler only changes an atomic.
        unsafe { os::on_fork_in_child(forked) };
        // The driver has registered its exit handlers by now, so ours runs before them.
        os::on_exit(exiting);
    });
    Ok(())
}

/// Whether this is neither a forked child nor an exiting process.
#[inline]
pub fn is_running() -> bool {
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

/// Notes how many captures this thread has open.
pub fn set_open_captures(count: usize) {
    DOING.set(DOING.get() & IN_CALLBACK | (count as u32 * CAPTURING));
}

pub(crate) fn is_forked() -> bool {
    STATE.load(Relaxed) & FORKED != 0
}

/// Fails with [`ErrorKind::Forbidden`] where the driver may not be called. Call it before taking
/// a lock: in a forked child, the lock's holder may be gone.
#[inline]
pub fn check() -> Result<()> {
    if is_allowed() { Ok(()) } else { Err(forbidden()) }
}

#[cold]
fn forbidden() -> Error {
    let message = if is_forked() {
        "CUDA cannot be used in the child of a `fork`; start a new program with `exec`"
    } else if is_running() {
        "CUDA cannot be used inside a host callback"
    } else {
        "CUDA cannot be used while the process exits"
    };
    Error::new(ErrorKind::Forbidden, message)
}

/// Runs a destructor's `action`: now if the driver may be called, later if this thread is in a host
/// callback, and never in a forked child or an exiting process.
#[inline]
pub fn clean_up(action: impl FnOnce() + Send + 'static) {
    if is_allowed() { action() } else { defer_or_leak(action) }
}

#[cold]
fn defer_or_leak(action: impl FnOnce() + Send + 'static) {
    match DEFER.get() {
        Some(defer) if is_running() => defer(Box::new(action)),
        _ => mem::forget(action),
    }
}

/// Runs `callback` with driver calls forbidden. It must not unwind. Whatever it drops is passed to
/// `defer`, to be freed on another thread.
pub(crate) fn run_as_callback(callback: impl FnOnce(), defer: fn(Action)) {
    DEFER.set(Some(defer));
    let outer = DOING.replace(DOING.get() | IN_CALLBACK);
    callback();
    DOING.set(outer);
}
