//! A lock that is held while a user's code runs, which may come back to the same pool.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use crate::ext;

pub(super) struct Exclusive<T> {
    value: Mutex<T>,
    /// The thread that has the lock, or 0.
    holder: AtomicUsize,
}

pub(super) struct Held<'a, T>(MutexGuard<'a, T>, &'a AtomicUsize);

/// Differs between any two live threads, and is not 0.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl<T> Exclusive<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), holder: AtomicUsize::new(0) }
    }

    /// None if any thread has it.
    pub(super) fn try_lock(&self) -> Option<Held<'_, T>> {
        ext::try_lock(&self.value).map(|guard| self.hold(guard))
    }

    /// None if this thread has it.
    pub(super) fn lock(&self) -> Option<Held<'_, T>> {
        (self.holder.load(Relaxed) != this_thread()).then(|| self.hold(ext::lock(&self.value)))
    }

    fn hold<'a>(&'a self, guard: MutexGuard<'a, T>) -> Held<'a, T> {
        self.holder.store(this_thread(), Relaxed);
        Held(guard, &self.holder)
    }
}

impl<T> Drop for Held<'_, T> {
    fn drop(&mut self) {
        self.1.store(0, Relaxed);
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Held<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
