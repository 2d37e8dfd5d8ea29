//! Where a shard is while its stream uses it, and the table of such places.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicPtr, back_off};

/// A `Mutex<Option<Box<T>>>` that takes one atomic update rather than two.
/// It spins, so nothing done under it may block.
#[repr(align(128))] // Two threads' homes share no cache line.
pub(super) struct Home<T> {
    /// Null, [`in_use`], or a box that it owns.
    value: AtomicPtr<T>,
    owns: PhantomData<std::sync::Mutex<Box<T>>>,
}

/// No box of a type with bytes has this address.
fn in_use<T>() -> *mut T {
    ptr::without_provenance_mut(usize::MAX)
}

/// The sole right to a home's value.
pub(super) struct Visit<'a, T>(&'a Home<T>, NonNull<T>);

impl<T> Default for Home<T> {
    fn default() -> Self {
        Self { value: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }
}

impl<T> Home<T> {
    /// None if it is empty.
    #[inline(always)]
    pub(super) fn visit(&self) -> Option<Visit<'_, T>> {
        self.replace_with(in_use()).map(|value| Visit(self, value))
    }

    /// Empties it, once nobody visits it.
    pub(super) fn take(&self) -> Option<Box<T>> {
        // SAFETY: the pointer came from a box, and the home no longer has it.
        self.replace_with(ptr::null_mut()).map(|value| unsafe { Box::from_raw(value.as_ptr()) })
    }

    /// Fills it. It must be empty, or a value leaks.
    pub(super) fn put(&self, value: Box<T>) {
        self.value.store(Box::into_raw(value), Release);
    }

    #[inline(always)]
    fn replace_with(&self, mark: *mut T) -> Option<NonNull<T>> {
        let mut tries = 0;
        loop {
            let value = NonNull::new(self.value.load(Relaxed))?;
            if value.as_ptr() != in_use()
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

impl<T> Drop for Home<T> {
    fn drop(&mut self) {
        self.take();
    }
}

impl<T> Drop for Visit<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.value.store(self.1.as_ptr(), Release);
    }
}

impl<T> Deref for Visit<'_, T> {
    type Target = T;
    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it is a live box, and the home gives the pointer to nobody else until this drops.
        unsafe { self.1.as_ref() }
    }
}

impl<T> DerefMut for Visit<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { self.1.as_mut() }
    }
}

const INLINE: usize = 64;

/// A table that is read with no lock. Its first entries take no search.
pub(super) struct Table<T> {
    first: [T; INLINE],
    rest: boxcar::Vec<T>,
}

impl<T: Default> Table<T> {
    pub(super) fn new() -> Self {
        Self { first: std::array::from_fn(|_| T::default()), rest: boxcar::Vec::new() }
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        self.first.get(index).or_else(|| self.get_rest(index))
    }

    #[inline(never)]
    fn get_rest(&self, index: usize) -> Option<&T> {
        self.rest.get(index - INLINE)
    }

    /// Grows until it has `index`.
    pub(super) fn reach(&self, index: usize) -> &T {
        (INLINE + self.rest.count()..=index).for_each(|_| _ = self.rest.push(T::default()));
        &self[index]
    }
}

impl<T: Default> Index<usize> for Table<T> {
    type Output = T;
    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the table has reached it")
    }
}
