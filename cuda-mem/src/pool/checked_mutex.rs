//! A mutex that reports an attempt to lock it twice on one thread, instead of deadlocking.
//!
//! The pool holds the backing's lock while it calls its upstream. That is the user's code, and it
//! may call the same pool again.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_sys::ext::{Mutex, MutexGuard, rank};

pub(super) struct CheckedMutex<T> {
    value: Mutex<T, { rank::POOL_BACKING }>,
    /// The id of the thread that has the lock, or 0.
    owner: AtomicUsize,
}

pub(super) struct CheckedGuard<'a, T> {
    guard: MutexGuard<'a, T, { rank::POOL_BACKING }>,
    owner: &'a AtomicUsize,
}

/// Returns a number that is not 0 and that no other live thread has.
fn thread_id() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl<T> CheckedMutex<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), owner: AtomicUsize::new(0) }
    }

    /// Returns `None` if any thread has the lock.
    pub(super) fn try_lock(&self) -> Option<CheckedGuard<'_, T>> {
        self.value.try_lock().map(|guard| self.set_owner(guard))
    }

    /// Waits for the lock, or returns `None` if this thread has it already.
    pub(super) fn lock(&self) -> Option<CheckedGuard<'_, T>> {
        if self.owner.load(Relaxed) == thread_id() {
            return None;
        }
        Some(self.set_owner(self.value.lock()))
    }

    fn set_owner<'a>(
        &'a self,
        guard: MutexGuard<'a, T, { rank::POOL_BACKING }>,
    ) -> CheckedGuard<'a, T> {
        self.owner.store(thread_id(), Relaxed);
        CheckedGuard { guard, owner: &self.owner }
    }
}

impl<T> Drop for CheckedGuard<'_, T> {
    fn drop(&mut self) {
        self.owner.store(0, Relaxed);
    }
}

impl<T> Deref for CheckedGuard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for CheckedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
