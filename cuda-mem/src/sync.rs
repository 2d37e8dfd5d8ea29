//! What the pool's ordering is built on. Its model test supplies loom's in their place.

pub(crate) use std::sync::atomic::AtomicPtr;
pub(crate) use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{hint, thread};

pub(crate) use cuda_driver::ext::{lock, try_lock};

/// Waits a little for a thread that has a spinning lock, after so many `tries` to get it. In the
/// end it sleeps, since that thread may need this one's core.
#[cold]
pub(crate) fn back_off(tries: u32) {
    match tries {
        0..6 => (0..1 << tries).for_each(|_| hint::spin_loop()),
        6..64 => thread::yield_now(),
        _ => thread::sleep(Duration::from_micros(50)),
    }
}
