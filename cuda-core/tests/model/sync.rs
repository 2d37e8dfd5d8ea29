//! Loom's locks and atomics, in the form of the product's. Loom runs all its threads on one, so
//! ranks are not checked here. It finds deadlocks by itself.

pub(crate) use loom::sync::atomic::{AtomicPtr, AtomicU64};

#[derive(Default)]
pub(crate) struct Mutex<T, const RANK: u8 = 0>(loom::sync::Mutex<T>);

pub(crate) type MutexGuard<'a, T, const RANK: u8> = loom::sync::MutexGuard<'a, T>;

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T, RANK> {
        self.0.lock().unwrap()
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T, RANK>> {
        self.0.try_lock().ok()
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap()
    }
}

pub(crate) struct Held<const RANK: u8>;

impl<const RANK: u8> Held<RANK> {
    pub(crate) fn before_waiting() -> Self {
        Self
    }
}

pub(crate) fn back_off(_: u32) {
    loom::thread::yield_now();
}
