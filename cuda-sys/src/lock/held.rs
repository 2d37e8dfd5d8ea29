//! Checking in debug builds that a thread takes locks in the order of their ranks.

use std::cell::Cell;
use std::marker::PhantomData;
use std::thread;

use super::rank::{LAST_CALLING_OUT, NAMES, STREAM};

const _: () = assert!(NAMES.len() <= u64::BITS as usize, "each rank needs a bit of `HELD_RANKS`");

// These have no destructors, so the destructors of other thread-locals can still take locks.
thread_local! {
    /// Has a bit for each rank of which this thread holds a lock.
    static HELD_RANKS: Cell<u64> = const { Cell::new(0) };
    /// How many locks of each rank this thread holds.
    static COUNTS: [Cell<u32>; NAMES.len()] = const { [const { Cell::new(0) }; NAMES.len()] };
}

/// Counts as holding a lock of rank `RANK` on this thread, until it is dropped.
pub struct Held<const RANK: u8> {
    stays_on_its_thread: PhantomData<std::sync::MutexGuard<'static, ()>>,
}

impl<const RANK: u8> Held<RANK> {
    /// Call this before waiting for a lock.
    ///
    /// # Panics
    ///
    /// In a debug build, if the thread holds a lock that has to come after this one.
    #[inline(always)]
    pub fn before_waiting() -> Self {
        if cfg!(debug_assertions) {
            assert_order(RANK);
        }
        Self::without_waiting()
    }

    /// Call this after getting a lock without waiting for it, which cannot deadlock in any order.
    #[inline(always)]
    pub fn without_waiting() -> Self {
        if cfg!(debug_assertions) {
            count(RANK, 1);
        }
        Self { stays_on_its_thread: PhantomData }
    }
}

impl<const RANK: u8> Drop for Held<RANK> {
    #[inline(always)]
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            count(RANK, -1);
        }
    }
}

fn assert_order(rank: u8) {
    let Some(latest) = HELD_RANKS.get().checked_ilog2() else { return };
    let latest = latest as u8;
    let is_in_order =
        latest < rank || latest <= LAST_CALLING_OUT || (latest == STREAM && rank == STREAM);
    // A second panic would abort the process, and hide the first.
    assert!(
        is_in_order || thread::panicking(),
        "the lock {} is taken while {} is held, which is against their ranks",
        NAMES[usize::from(rank)],
        NAMES[usize::from(latest)],
    );
}

fn count(rank: u8, change: i32) {
    let is_held = COUNTS.with(|counts| {
        let count = &counts[usize::from(rank)];
        count.set(count.get().wrapping_add_signed(change));
        count.get() > 0
    });
    let others = HELD_RANKS.get() & !(1 << rank);
    HELD_RANKS.set(others | u64::from(is_held) << rank);
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::super::Mutex;
    use super::super::rank::{ARENA, FENCES, STREAM, TRACKER, VIRTUAL_VEC};

    /// Takes a lock of rank `SECOND` while it holds one of rank `FIRST`.
    fn nest<const FIRST: u8, const SECOND: u8>() {
        let first = Mutex::<(), FIRST>::default();
        let _first = first.lock();
        drop(Mutex::<(), SECOND>::default().lock());
    }

    #[test]
    fn the_listed_order_and_its_exceptions_are_accepted() {
        let nestings =
            [nest::<STREAM, TRACKER>, nest::<STREAM, STREAM>, nest::<VIRTUAL_VEC, ARENA>];
        for nesting in nestings {
            assert!(std::panic::catch_unwind(nesting).is_ok());
        }
    }

    #[test]
    #[should_panic(expected = "the lock STREAM is taken while TRACKER is held")]
    fn a_lower_rank_after_a_higher_one_panics() {
        nest::<TRACKER, STREAM>();
    }

    #[test]
    #[should_panic(expected = "the lock TRACKER is taken while TRACKER is held")]
    fn two_locks_of_one_rank_panic() {
        nest::<TRACKER, TRACKER>();
    }

    #[test]
    #[should_panic(expected = "the lock TRACKER is taken while FENCES is held")]
    fn a_lock_that_was_only_tried_counts_as_held() {
        let fences = Mutex::<(), FENCES>::default();
        let _fences = fences.try_lock();
        drop(Mutex::<(), TRACKER>::default().lock());
    }
}
