//! Counts the threads that are compiling or linking, to keep `exit` and `fork` safe.
//!
//! `exit` destroys the compilers' global objects while other threads keep running, so it must wait
//! for those threads first. `fork` copies the locks that those threads hold into a child where
//! nobody will release them, so such a child must not use the compilers, their loaders or the
//! cache.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{process, thread};

use crate::error::{Error, ErrorKind, Result};

/// The upper 32 bits hold the id of the process that last changed this word. Below them are the
/// bit [`EXITING`] and the number of activities. The id lets a forked child recognise activities
/// that belong to its parent. This is not a lock, because a child could inherit a lock that is
/// held.
static STATE: AtomicU64 = AtomicU64::new(0);
const PROCESS_ID_SHIFT: u32 = 32;
const EXITING: u64 = 1 << 31;
const COUNT_MASK: u64 = EXITING - 1;

thread_local! {
    /// The number of activities that belong to this thread.
    static OWN_COUNT: Cell<u32> = const { Cell::new(0) };
}

/// A guard that a thread holds while it runs a compiler's code, or while it holds a lock of the
/// compilers' loaders or of the cache. Activities can be nested.
pub struct Activity(PhantomData<*const ()>);

impl Activity {
    /// Starts an activity, which lasts until the guard is dropped. Does not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Forbidden`] if the process is exiting, or was forked during an activity.
    pub fn begin() -> Result<Self> {
        let add_one = |state| {
            let state = for_this_process(state)?;
            (state & EXITING == 0).then_some(state + 1)
        };
        if let Err(state) = STATE.fetch_update(SeqCst, SeqCst, add_one) {
            let message = match for_this_process(state) {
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

/// Returns `state` marked with this process's id, or `None` if it counts activities of a parent
/// process.
fn for_this_process(state: u64) -> Option<u64> {
    let id = u64::from(process::id());
    if state >> PROCESS_ID_SHIFT == id {
        return Some(state);
    }
    (state & COUNT_MASK == 0).then_some(id << PROCESS_ID_SHIFT)
}

/// Returns whether this process was forked while a thread of its parent was in an activity.
pub(crate) fn was_forked_during_activity() -> bool {
    for_this_process(STATE.load(SeqCst)).is_none()
}

/// Makes new activities fail, and blocks until the current ones have ended.
pub(crate) fn finish_before_exit() {
    let set_exiting = |state| Some(for_this_process(state)? | EXITING);
    if STATE.fetch_update(SeqCst, SeqCst, set_exiting).is_err() {
        // The activities belong to threads of the parent, which do not exist in this process.
        return;
    }
    if OWN_COUNT.get() > 0 {
        // The compiler itself or a signal handler called `exit` during an activity. That activity
        // never ends, and neither do the activities that wait for its locks.
        return;
    }
    while STATE.load(SeqCst) & COUNT_MASK > 0 {
        thread::sleep(Duration::from_millis(1));
    }
}
