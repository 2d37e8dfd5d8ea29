//! The lock that holds a shard while the shard serves its stream.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cuda_sys::ext::rank;

use crate::sync::{AtomicPtr, Held, back_off};

/// Works like a `Mutex<Option<Box<T>>>`, but locking and unlocking take one atomic
/// read-modify-write in place of two. Waiters spin, so nothing that is done under this lock may
/// block.
#[repr(align(128))] // Keeps the locks of two threads off each other's cache lines.
pub(super) struct ShardLock<T> {
    /// Null if the lock is empty, [`locked`] while a guard exists, and otherwise an owned box.
    value: AtomicPtr<T>,
    /// Gives the lock the `Send` and `Sync` bounds of a mutex.
    marker: PhantomData<std::sync::Mutex<Box<T>>>,
}

/// The mark of a held lock. No box can have this address, unless `T` has no size.
fn locked<T>() -> *mut T {
    ptr::without_provenance_mut(usize::MAX)
}

/// Exclusive access to the value of a [`ShardLock`].
pub(super) struct ShardGuard<'a, T> {
    lock: &'a ShardLock<T>,
    value: NonNull<T>,
    _held: Held<{ rank::POOL_SHARD }>,
}

impl<T> Default for ShardLock<T> {
    fn default() -> Self {
        Self { value: AtomicPtr::new(ptr::null_mut()), marker: PhantomData }
    }
}

impl<T> ShardLock<T> {
    /// Locks the value, or returns `None` if the lock is empty.
    #[inline(always)]
    pub(super) fn lock(&self) -> Option<ShardGuard<'_, T>> {
        let _held = Held::before_waiting();
        let value = self.replace_with(locked())?;
        Some(ShardGuard { lock: self, value, _held })
    }

    /// Waits until nobody holds the lock, and takes the value out of it.
    pub(super) fn take(&self) -> Option<Box<T>> {
        let value = self.replace_with(ptr::null_mut())?;
        // SAFETY: `put` made the pointer from a box, and the exchange removed it from the lock.
        Some(unsafe { Box::from_raw(value.as_ptr()) })
    }

    /// Puts a value into the lock, which must be empty. Otherwise one of the values leaks.
    pub(super) fn put(&self, value: Box<T>) {
        self.value.store(Box::into_raw(value), Release);
    }

    /// Waits until nobody holds the lock, and exchanges its value for `mark`. An empty lock is left
    /// as it is.
    #[inline(always)]
    fn replace_with(&self, mark: *mut T) -> Option<NonNull<T>> {
        let mut tries = 0;
        loop {
            let value = NonNull::new(self.value.load(Relaxed))?;
            if value.as_ptr() != locked()
                && let Ok(value) =
                    self.value.compare_exchange(value.as_ptr(), mark, Acquire, Relaxed)
            {
                return NonNull::new(value);
            }
            back_off(tries);
            tries += 1;
        }
    }
}

impl<T> Drop for ShardLock<T> {
    fn drop(&mut self) {
        self.take();
    }
}

impl<T> Drop for ShardGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.value.store(self.value.as_ptr(), Release);
    }
}

impl<T> Deref for ShardGuard<'_, T> {
    type Target = T;
    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the pointer is a live box, and this guard has the only copy until it is dropped.
        unsafe { self.value.as_ref() }
    }
}

impl<T> DerefMut for ShardGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the pointer is a live box, and this guard has the only copy until it is dropped.
        unsafe { self.value.as_mut() }
    }
}
