//! Futures of queued work. `docs/async.md` says what users see.
//!
//! A future asks the driver each time it is polled. While the end is likely to be near, it *spins*:
//! it has itself polled again at once. Nothing else sees the end within microseconds, since an
//! interrupt and a sleeping thread each take longer. Otherwise it sleeps, and the thread in `waiters` wakes it.

mod completion;
mod waiters;

pub use completion::Completion;
