//! The locks of all the workspace's library crates.
//!
//! Each lock has a [`rank`], and a thread takes locks in the order of their ranks, so no two
//! threads can deadlock on them. [`rank`] lists the two exceptions to that order. Debug builds
//! assert the order, and release builds pay nothing for it.
//!
//! These locks are never poisoned. A panic can come only from a user's code, and what is locked
//! while that runs stays consistent.

mod held;
mod mutex;
pub mod rank;
mod rw_lock;

pub use held::Held;
pub use mutex::{Mutex, MutexGuard};
pub use rw_lock::{ReadGuard, RwLock, WriteGuard};
