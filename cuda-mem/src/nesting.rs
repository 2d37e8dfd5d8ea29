//! Keeping a resource's callback from calling itself through an allocation that it makes.

use std::cell::Cell;
use std::ptr;

/// The callbacks of at most this many resources call each other.
const DEPTH: usize = 4;

thread_local!(static CALLING: Cell<[usize; DEPTH]> = const { Cell::new([0; DEPTH]) });

/// Runs `callback`, unless this thread is already in one of `resource`.
pub(crate) fn unless_nested<T, R>(resource: &T, callback: impl FnOnce() -> R) -> Option<R> {
    struct Restore([usize; DEPTH]);
    impl Drop for Restore {
        fn drop(&mut self) {
            CALLING.set(self.0);
        }
    }

    let (resource, mut calling) = (ptr::from_ref(resource).addr(), CALLING.get());
    let _restore = Restore(calling);
    match calling.iter_mut().find(|entry| [0, resource].contains(entry)) {
        Some(vacant @ 0) => *vacant = resource,
        _ => return None,
    }
    CALLING.set(calling);
    Some(callback())
}
