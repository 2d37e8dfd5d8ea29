//! Making room when the budget's limit or the device itself has refused some memory.

use std::ptr;
use std::sync::{Arc, OnceLock};

use cuda_driver::ext::device::MAX_CONTEXTS;
use cuda_driver::{Device, Error, ErrorKind, Result, Shortage, ShortageKind, ext};

use super::account::Account;
use super::caches::{Cache, caches_of};
use super::usage::Mebibytes;
use crate::nesting::unless_nested;

/// Returns the account of the GPU that `device` is on.
pub(crate) fn account_of(device: &Device) -> &'static Account {
    static ACCOUNTS: [OnceLock<&Account>; MAX_CONTEXTS] = [const { OnceLock::new() }; _];
    ACCOUNTS[device.ordinal()].get_or_init(|| {
        ext::reclaim::set_room_maker(|device, error, call| retry(device, 0, error, call));
        Box::leak(Box::new(Account::new(device)))
    })
}

/// The ways to get room for one request, from the cheapest on. The caller repeats its request after
/// each of them, because only the driver can tell whether there is enough.
pub(crate) struct RoomSearch<'a> {
    account: &'static Account,
    /// The pool that makes the request, which has already used its own idle memory.
    except: Option<&'a dyn Cache>,
    next: Step,
}

#[derive(Clone, Copy)]
enum Step {
    ReleaseIdle,
    WaitAndRelease,
    GiveUp,
}

impl<'a> RoomSearch<'a> {
    pub(crate) fn new(account: &'static Account, except: Option<&'a dyn Cache>) -> Self {
        Self { account, except, next: Step::ReleaseIdle }
    }

    /// Frees memory that nothing needs, for a request that lacks at least `lacking` bytes. Returns
    /// whether the request should be repeated.
    ///
    /// The first call releases what is idle. The second blocks until the work on the other spare
    /// memory has finished, unless that work may be waiting for a signal from this thread. If all
    /// of that memory is less than `lacking`, it stays where it is.
    pub(crate) fn release(&mut self, lacking: u64) -> bool {
        let device = &self.account.device;
        let mut caches = caches_of(device);
        caches
            .retain(|cache| !self.except.is_some_and(|own| ptr::addr_eq(own, Arc::as_ptr(cache))));
        let releasable = Vec::from_iter(caches.iter().filter_map(|cache| cache.releasable()));
        let dropped = ext::reclaim::bytes_to_reclaim(device) as u64;
        let is_enough = releasable.iter().map(|(bytes, _)| bytes).sum::<u64>() + dropped >= lacking;
        match self.next {
            Step::GiveUp => return false,
            // Other threads may have freed memory since the request failed, so it gets one more
            // try.
            _ if !is_enough => {
                self.next = Step::GiveUp;
                return true;
            }
            Step::ReleaseIdle => self.next = Step::WaitAndRelease,
            Step::WaitAndRelease => {
                self.next = Step::GiveUp;
                ext::reclaim::reclaim_all(device);
                if !ext::reclaim::is_signal_awaited() {
                    // After an error the work is unfinished, and its memory is not released.
                    let _ = releasable.iter().try_for_each(|(_, work)| work.wait());
                }
            }
        }
        for cache in &caches {
            cache.release_idle(0);
        }
        true
    }

    /// Starts again from the cheapest way, after a callback may have freed something.
    pub(crate) fn restart(&mut self) {
        self.next = Step::ReleaseIdle;
    }

    /// Calls the budget's pressure callback, unless this request comes from that callback or could
    /// not fit even if nothing else were held. Returns whether the request should be repeated.
    pub(crate) fn ask_callback(&self, kind: ShortageKind, requested: usize) -> bool {
        let callback = self.account.callback.lock().clone();
        let Some(callback) = callback.filter(|_| requested <= self.account.capacity()) else {
            return false;
        };
        let shortage = self.account.shortage(kind, requested);
        unless_nested(self.account, || callback(&shortage)) == Some(true)
    }
}

impl Account {
    /// The most that can ever be held.
    fn capacity(&self) -> usize {
        self.limit().min(self.device.properties().total_memory)
    }

    /// Returns the figures of the whole budget. They take no account of fragmentation, nor of
    /// memory that others hold.
    fn shortage(&self, kind: ShortageKind, requested: usize) -> Shortage {
        let usage = self.usage();
        let mut shortage = Shortage::default();
        shortage.kind = kind;
        shortage.requested = requested;
        shortage.live = usage.live_bytes;
        shortage.held = usage.held_bytes;
        shortage.limit = self.capacity();
        shortage.largest_free = shortage.limit.saturating_sub(shortage.held);
        shortage
    }
}

/// Runs `work`, during which a lack of memory does not call the budget's pressure callback.
pub(crate) fn without_callback<R>(account: &Account, work: impl Fn() -> R) -> R {
    // If the guard is refused, the callback would be refused too.
    unless_nested(account, &work).unwrap_or_else(work)
}

/// Runs `allocate`, which needs `requested` bytes of `device`. If the limit or the device has no
/// room, makes room and runs it again. This may block, and may run a user's code.
pub(crate) fn with_room<R>(
    device: &Device,
    requested: usize,
    mut allocate: impl FnMut() -> Result<R>,
) -> Result<R> {
    match allocate() {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            retry(device, requested, error, &mut allocate)
        }
        outcome => outcome,
    }
}

/// Makes room after `error`, and repeats `call` until it succeeds or there is nothing left to try.
/// `requested` is 0 if the size that `call` needs is not known.
fn retry<R>(
    device: &Device,
    requested: usize,
    mut error: Error,
    call: &mut dyn FnMut() -> Result<R>,
) -> Result<R> {
    let account = account_of(device);
    let mut search = RoomSearch::new(account, None);
    loop {
        let kind = error.shortage().map_or(ShortageKind::Device, |shortage| shortage.kind);
        // The driver's figure for free memory is only an estimate, so this rests on our own counts.
        let held = account.total_held.now();
        let lacking = held.saturating_add(requested).saturating_sub(account.capacity()).max(1);
        if !search.release(lacking as u64) {
            if !search.ask_callback(kind, requested) {
                let error = match requested {
                    0 => error.with_note("the device is full".into()),
                    _ => account.shortage(kind, requested).into(),
                };
                return Err(explain(account, kind, error));
            }
            search.restart();
        }
        match call() {
            Err(again) if again.kind() == ErrorKind::OutOfMemory => error = again,
            outcome => return outcome,
        }
    }
}

/// Adds to an out-of-memory error who holds the device's memory.
pub(crate) fn explain(account: &Account, kind: ShortageKind, error: Error) -> Error {
    let device = &account.device;
    let usage = account.usage();
    let mut note = format!("on {device:?}, {usage}");
    if kind == ShortageKind::Device
        && let Ok(free) = device.free_memory()
    {
        let total = device.properties().total_memory;
        let others = total.saturating_sub(free).saturating_sub(usage.held_bytes);
        let [total, others] = [total, others].map(Mebibytes);
        note += &format!(
            "; of the device's {total}, about {others} are in modules, arrays, driver pools, other \
             libraries and other processes"
        );
    }
    error.with_note(note)
}
