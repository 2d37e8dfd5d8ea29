//! Clean-up that cannot be done when it is asked for. `docs/ordering.md` says what users see.
//!
//! It waits in one of three queues:
//!
//! | queue | holds | until |
//! |---|---|---|
//! | `DEFERRED` | what was dropped in a host callback, which may not call the driver | any pass |
//! | `UNFINISHED` | what queued work still uses | that work has finished |
//! | `BLOCKING` | the driver's frees that wait for the whole device | the device is idle |
//!
//! A *pass* goes through the queues. There is one whenever the host has waited for the device, and
//! a [thread](background) makes them for programs that never wait.
//!
//! A blocking free also holds up every other thread's launches until the device is idle. That is a
//! deadlock if a stream is waiting for one of those threads. So a pass makes such a free on a busy
//! device only where the caller expects to block: in `synchronize`, and in an allocation from the
//! driver once much memory is waiting. While a stream waits for a signal, even `synchronize` and a
//! plain drop leave it in the queue.

mod background;
pub(crate) mod live_streams;
mod passes;
mod queue;

pub(crate) use passes::{
    after_poll, after_synchronize, after_wait, defer, free_after, note_signal_wait,
    wait_and_free_blocking, wait_to_free, while_queueing_a_host_wait, without_blocking,
};
pub use passes::{
    before_allocating, bytes_to_reclaim, drop_after, reclaim_all, run_deferred, trim_in_each_pass,
    wait_and_free,
};
pub use queue::FreedBytes;
