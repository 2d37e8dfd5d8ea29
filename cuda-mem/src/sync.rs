//! The synchronisation primitives of the pool's shards. The model test replaces them with loom's.

pub(crate) use std::sync::atomic::AtomicPtr;
use std::time::Duration;
use std::{hint, thread};

pub(crate) use cuda_sys::ext::{Held, Mutex, MutexGuard};

const MAX_SPINNING_TRIES: u32 = 6;
const MAX_YIELDING_TRIES: u32 = 64;
const SLEEP: Duration = Duration::from_micros(50);

/// Waits a little for the holder of a spin lock, after `tries` failed attempts to take the lock. It
/// spins at first, then yields, and finally sleeps, because the holder may need this thread's core.
#[cold]
pub(crate) fn back_off(tries: u32) {
    if tries < MAX_SPINNING_TRIES {
        for _ in 0..1 << tries {
            hint::spin_loop();
        }
    } else if tries < MAX_YIELDING_TRIES {
        thread::yield_now();
    } else {
        thread::sleep(SLEEP);
    }
}
