//! The thread that runs passes for programs that never wait for the device. It starts when there is
//! first something to clean up, and sleeps while there is nothing and no pool has a release
//! threshold.

use std::sync::Condvar;
use std::thread;
use std::time::{Duration, Instant};

use cuda_sys::ext::{Mutex, rank};

use crate::base::process;

/// The delay before each pass. It is long enough that a program which waits for the device now and
/// then does its own cleaning up.
const PAUSE: Duration = Duration::from_millis(200);
/// How long an exiting process waits for a running pass. The wait needs a limit because a pass can
/// run a user's destructor, which may itself be waiting for the exiting thread.
const MAX_WAIT_AT_EXIT: Duration = Duration::from_secs(1);

struct State {
    has_thread: bool,
    is_pass_due: bool,
    is_in_pass: bool,
}

static STATE: Mutex<State, { rank::RECLAIM_THREAD }> =
    Mutex::new(State { has_thread: false, is_pass_due: false, is_in_pass: false });
/// Notified when a pass becomes due, and when one ends.
static CHANGED: Condvar = Condvar::new();

/// Asks the thread to call `pass` after a pause, and to repeat that for as long as `pass` returns
/// true. Starts the thread if it is not running.
pub(super) fn request(pass: fn() -> bool) {
    let mut state = STATE.lock();
    if !state.has_thread {
        process::BEFORE_EXIT.get_or_init(|| finish_before_exit);
        // If the thread cannot be started, the program's own waits and allocations still clean up.
        state.has_thread =
            thread::Builder::new().name("cuda-reclaim".into()).spawn(move || run(pass)).is_ok();
    }
    if !state.is_pass_due {
        state.is_pass_due = true;
        CHANGED.notify_all();
    }
}

/// Waits for a running pass to end, so that the driver does not shut down during the pass's calls.
fn finish_before_exit() {
    let deadline = Instant::now() + MAX_WAIT_AT_EXIT;
    let mut state = STATE.lock();
    while state.is_in_pass
        && let Some(left) = deadline.checked_duration_since(Instant::now())
    {
        state = state.wait_timeout(&CHANGED, left);
    }
}

/// The body of the thread.
fn run(pass: fn() -> bool) {
    loop {
        wait_until_due();
        thread::sleep(PAUSE);

        let mut state = STATE.lock();
        if !process::is_running() {
            return;
        }
        state.is_pass_due = false;
        state.is_in_pass = true;
        drop(state);
        let needs_another = pass();

        let mut state = STATE.lock();
        state.is_pass_due |= needs_another;
        state.is_in_pass = false;
        CHANGED.notify_all();
    }
}

fn wait_until_due() {
    let mut state = STATE.lock();
    while !state.is_pass_due {
        state = state.wait(&CHANGED);
    }
}
