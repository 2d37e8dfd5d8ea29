//! Counts the threads that are compiling or linking, to keep `exit` and `fork` safe.
//!
//! `exit` destroys the compilers' global objects while other threads go on running, so it has to
//! wait for those threads first. `fork` copies the locks that they hold into a child where nobody
//! will release them, so such a child must not use the compilers, their loaders or the cache.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{process, thread};

use crate::{Error, ErrorKind, Result};

/// The id of the process that last changed this word in the upper half, then the bit `EXITING`,
/// then the number of activities. A forked child recognises its parent's activities by the id.
/// This is not a lock, because a child could inherit a lock that is held.
static STATE: AtomicU64 = AtomicU64::new(0);
const EXITING: u64 = 1 << 31;
const COUNT: u64 = EXITING - 1;

thread_local! {
    /// How many of the activities belong to this thread.
    static OWN_COUNT: Cell<u32> = const { Cell::new(0) };
}

/// A thread holds this while it runs a compiler's code, or holds a lock of the compilers' loaders
/// or of the cache. Activities can be nested.
pub struct Activity(PhantomData<*const ()>);

impl Activity {
    /// Starts an activity, which lasts until it is dropped. Does not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Forbidden`] if the process is exiting, or was forked during an activity.
    pub fn begin() -> Result<Self> {
        let add_one = |state| Some(adopt(state).filter(|state| state & EXITING == 0)? + 1);
        if let Err(state) = STATE.fetch_update(SeqCst, SeqCst, add_one) {
            let message = match adopt(state) {
                Some(_) => "nothing can be compiled or linked while the process exits",
                None => {
                    "nothing can be compiled or linked in the child of a `fork` that happened \
                     while another thread was compiling or linking; start a new program with `exec`"
                }
            };
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        OWN_COUNT.set(OWN_COUNT.get() + 1);
        Ok(Self(PhantomData))
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        OWN_COUNT.set(OWN_COUNT.get() - 1);
        STATE.fetch_sub(1, SeqCst);
    }
}

/// Returns `state` as this process's own, or `None` if it counts threads of a parent process.
fn adopt(state: u64) -> Option<u64> {
    let id = u64::from(process::id());
    if state >> 32 == id { Some(state) } else { (state & COUNT == 0).then_some(id << 32) }
}

/// Whether this process was forked while another thread had an activity.
pub(crate) fn was_interrupted_by_fork() -> bool {
    adopt(STATE.load(SeqCst)).is_none()
}

/// Refuses new activities, and blocks until the current ones have ended.
pub(crate) fn finish_before_exit() {
    let is_ours = STATE.fetch_update(SeqCst, SeqCst, |state| Some(adopt(state)? | EXITING)).is_ok();
    // If the compiler itself or a signal handler calls `exit` during an activity, that activity
    // never ends, and neither do those that wait for its locks.
    while is_ours && OWN_COUNT.get() == 0 && STATE.load(SeqCst) & COUNT > 0 {
        thread::sleep(Duration::from_millis(1));
    }
}
