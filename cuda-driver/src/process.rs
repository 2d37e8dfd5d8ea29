//! When the driver may be called: not in a host callback, a forked child or an exiting process.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, Once, OnceLock};

use cuda_sys::driver as sys;

use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

const RUNNING: u8 = 0;
const FORKED: u8 = 1;
const EXITING: u8 = 2;

const IN_CALLBACK: u32 = 1;
const CAPTURING: u32 = 2;

static STATE: AtomicU8 = AtomicU8::new(RUNNING);
static DEFERRED: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());
/// Whether `DEFERRED` has anything. Changes under its lock.
static HAS_DEFERRED: AtomicBool = AtomicBool::new(false);
static ON_SYNCHRONIZE: OnceLock<fn()> = OnceLock::new();

thread_local! {
    /// `IN_CALLBACK`, and `CAPTURING` for each open capture, so that a launch looks at one word.
    static DOING: Cell<u32> = const { Cell::new(0) };
}

/// Starts the driver. A failure is not remembered.
pub(crate) fn init() -> Result<()> {
    extern "C" fn forked() {
        STATE.store(FORKED, Relaxed);
    }
    extern "C" fn exiting() {
        STATE.store(EXITING, Relaxed);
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
    // SAFETY: the handlers only store to an atomic. Being registered after the driver's own exit
    // handlers, ours runs before them.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        libc::atexit(exiting);
    });
    Ok(())
}

/// Whether the driver may be called.
#[inline]
pub fn is_allowed() -> bool {
    STATE.load(Relaxed) == RUNNING && DOING.get() & IN_CALLBACK == 0
}

/// Whether the driver may be called, and this thread has no capture open.
#[inline]
pub(crate) fn is_ordinary() -> bool {
    STATE.load(Relaxed) == RUNNING && DOING.get() == 0
}

#[inline]
pub(crate) fn is_capturing() -> bool {
    DOING.get() >= CAPTURING
}

pub(crate) fn set_open_captures(count: usize) {
    DOING.set(DOING.get() & IN_CALLBACK | (count as u32 * CAPTURING));
}

pub(crate) fn is_forked() -> bool {
    STATE.load(Relaxed) == FORKED
}

/// Fails with [`ErrorKind::Forbidden`] where the driver may not be called. Call it before taking
/// a lock: in a forked child, the lock's holder may be gone.
#[inline]
pub fn check() -> Result<()> {
    if is_allowed() { Ok(()) } else { Err(refusal()) }
}

#[cold]
fn refusal() -> Error {
    let message = match STATE.load(Relaxed) {
        FORKED => "CUDA cannot be used in the child of a `fork`; start a new program with `exec`",
        EXITING => "CUDA cannot be used while the process exits",
        _ => "CUDA cannot be used inside a host callback",
    };
    Error::new(ErrorKind::Forbidden, message)
}

/// Runs a destructor's `work`: now if the driver may be called, later if this is a host callback,
/// and otherwise never.
#[inline]
pub fn clean_up(work: impl FnOnce() + Send + 'static) {
    if is_allowed() { work() } else { put_off(work) }
}

/// Leaves a destructor's `work` to [`run_deferred`].
#[cold]
pub(crate) fn put_off(work: impl FnOnce() + Send + 'static) {
    match STATE.load(Relaxed) {
        RUNNING => {
            let mut deferred = lock(&DEFERRED);
            deferred.push(Box::new(work));
            HAS_DEFERRED.store(true, Relaxed);
        }
        _ => mem::forget(work),
    }
}

/// Runs the destructors that have been put off. Call it with no lock held.
#[inline]
pub fn run_deferred() {
    #[cold]
    fn take() -> Vec<Box<dyn FnOnce() + Send>> {
        let mut deferred = lock(&DEFERRED);
        HAS_DEFERRED.store(false, Relaxed);
        mem::take(&mut *deferred)
    }
    if HAS_DEFERRED.load(Relaxed) && is_allowed() {
        take().into_iter().for_each(|work| work());
    }
}

/// Has `hook` called, with no lock held, after each stream or device has been synchronised. There
/// is room for one, and it stays.
pub fn on_synchronize(hook: fn()) {
    ON_SYNCHRONIZE.get_or_init(|| hook);
}

pub(crate) fn after_synchronize() {
    run_deferred();
    crate::linger::drop_finished();
    ON_SYNCHRONIZE.get().inspect(|hook| hook());
}

/// Runs `callback`, which must not unwind, with driver calls forbidden.
pub(crate) fn as_callback(callback: impl FnOnce()) {
    let outer = DOING.replace(DOING.get() | IN_CALLBACK);
    callback();
    DOING.set(outer);
}
