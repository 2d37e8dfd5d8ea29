//! The locks and atomics that `ordering` is built on. Its model test supplies loom's in their
//! place.

pub(crate) use std::sync::atomic::AtomicU64;

pub(crate) use cuda_sys::ext::{Mutex, MutexGuard};
