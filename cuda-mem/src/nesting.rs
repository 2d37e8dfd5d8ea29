//! Keeps a resource's callback from calling itself through an allocation that the callback makes.

use std::cell::Cell;
use std::ptr;

/// How many resources' callbacks can be nested on one thread.
const MAX_DEPTH: usize = 8;
/// An entry of [`RUNNING`] that names no resource.
const VACANT: usize = 0;

thread_local! {
    /// The addresses of the resources whose callbacks are running on this thread.
    static RUNNING: Cell<[usize; MAX_DEPTH]> = const { Cell::new([VACANT; MAX_DEPTH]) };
}

/// Runs `callback` on behalf of `resource`. Returns `None` instead if this thread is already in a
/// callback of `resource`, or in [`MAX_DEPTH`] callbacks.
pub(crate) fn unless_nested<T, R>(resource: &T, callback: impl FnOnce() -> R) -> Option<R> {
    let resource = ptr::from_ref(resource).addr();
    let outer = RUNNING.get();
    if outer.contains(&resource) {
        return None;
    }
    let depth = outer.iter().position(|&entry| entry == VACANT)?;
    let mut running = outer;
    running[depth] = resource;
    RUNNING.set(running);
    scopeguard::defer!(RUNNING.set(outer));
    Some(callback())
}
