//! A mutex with a rank.

use std::ops::{Deref, DerefMut};
use std::sync::{self, Condvar, PoisonError, TryLockError};
use std::time::Duration;

use super::held::Held;

/// Like [`std::sync::Mutex`], with a [rank](super::rank) and with no poisoning.
#[derive(Debug, Default)]
pub struct Mutex<T, const RANK: u8>(sync::Mutex<T>);

/// Access to the value of a locked [`Mutex`].
pub struct MutexGuard<'a, T, const RANK: u8> {
    guard: sync::MutexGuard<'a, T>,
    held: Held<RANK>,
}

impl<T, const RANK: u8> Mutex<T, RANK> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Blocks until this thread has the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T, RANK> {
        let held = Held::before_waiting();
        MutexGuard { guard: self.0.lock().unwrap_or_else(PoisonError::into_inner), held }
    }

    /// Takes the lock, or returns `None` if some thread has it.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T, RANK>> {
        let guard = match self.0.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poison)) => poison.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard { guard, held: Held::without_waiting() })
    }

    /// The value, with no locking.
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T, const RANK: u8> MutexGuard<'_, T, RANK> {
    /// Releases the lock, sleeps until `condvar` is notified, and takes the lock again. It may also
    /// wake for no reason.
    #[must_use]
    pub fn wait(self, condvar: &Condvar) -> Self {
        let guard = condvar.wait(self.guard).unwrap_or_else(PoisonError::into_inner);
        Self { guard, held: self.held }
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    #[must_use]
    pub fn wait_timeout(self, condvar: &Condvar, timeout: Duration) -> Self {
        let waited = condvar.wait_timeout(self.guard, timeout);
        Self { guard: waited.unwrap_or_else(PoisonError::into_inner).0, held: self.held }
    }
}

impl<T, const RANK: u8> Deref for MutexGuard<'_, T, RANK> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T, const RANK: u8> DerefMut for MutexGuard<'_, T, RANK> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
