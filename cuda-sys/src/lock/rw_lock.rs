//! A readers-writer lock with a rank.

use std::sync::{self, PoisonError, TryLockError};

use super::held::Held;

/// Like [`std::sync::RwLock`], with a [rank](super::rank) and with no poisoning. It holds no value,
/// and only keeps two kinds of activity apart.
#[derive(Default)]
pub struct RwLock<const RANK: u8>(sync::RwLock<()>);

/// Shares an [`RwLock`] with other readers until it is dropped.
pub struct ReadGuard<'a, const RANK: u8> {
    _guard: sync::RwLockReadGuard<'a, ()>,
    _held: Held<RANK>,
}

/// Holds an [`RwLock`] alone until it is dropped.
pub struct WriteGuard<'a, const RANK: u8> {
    _guard: sync::RwLockWriteGuard<'a, ()>,
    _held: Held<RANK>,
}

impl<const RANK: u8> RwLock<RANK> {
    /// An unlocked lock.
    pub const fn new() -> Self {
        Self(sync::RwLock::new(()))
    }

    /// Blocks until no writer has the lock.
    pub fn read(&self) -> ReadGuard<'_, RANK> {
        let _held = Held::before_waiting();
        ReadGuard { _guard: self.0.read().unwrap_or_else(PoisonError::into_inner), _held }
    }

    /// Blocks until nobody else has the lock.
    pub fn write(&self) -> WriteGuard<'_, RANK> {
        let _held = Held::before_waiting();
        WriteGuard { _guard: self.0.write().unwrap_or_else(PoisonError::into_inner), _held }
    }

    /// Takes the lock alone, or returns `None` if anybody has it.
    pub fn try_write(&self) -> Option<WriteGuard<'_, RANK>> {
        let _guard = match self.0.try_write() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poison)) => poison.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(WriteGuard { _guard, _held: Held::without_waiting() })
    }
}
