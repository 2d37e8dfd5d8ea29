//! The three queues, and the passes that go through them.

use std::cell::Cell;
use std::mem;
use std::panic::catch_unwind;
use std::sync::OnceLock;

use cuda_sys::Result;
use cuda_sys::ext::{Mutex, ReadGuard, RwLock, rank};

use super::background;
use super::live_streams;
use super::queue::{FreedBytes, Item, Queue};
use crate::base::{process, retry_once};
use crate::device::Device;
use crate::ordering::{Pending, probe};

static DEFERRED: Queue = Queue::new(request_background_pass);
static UNFINISHED: Queue = Queue::new(request_background_pass);
static BLOCKING: Queue = Queue::new(request_background_pass);

/// Lets pools release what is above their thresholds, and says whether any has a threshold.
static TRIM_POOLS: OnceLock<fn() -> bool> = OnceLock::new();

/// Held for writing from seeing that the device is idle until a blocking free has returned, and for
/// reading while work is queued that may wait for the host.
static IDLE_DEVICE: RwLock<{ rank::IDLE_DEVICE }> = RwLock::new();

/// The latest wait for a signal on each stream.
static SIGNAL_WAITS: Mutex<Option<Pending>, { rank::SIGNAL_WAITS }> = Mutex::new(None);

/// How many older items each new one polls. That keeps `UNFINISHED` within 1.5 times of what
/// really is unfinished.
const POLLS_PER_NEW_ITEM: usize = 3;
/// How many items are polled after a wait that should stay cheap, such as a future's.
const POLLS_AFTER_A_WAIT: usize = 16;
/// From this many bytes or items in `BLOCKING`, freeing goes ahead even on a busy device.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
const MAX_BACKLOG_ITEMS: usize = 1024;

thread_local! {
    /// Whether drops on this thread queue whatever they would have to wait for.
    static MUST_NOT_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, in which no drop of ours waits for the device.
pub(crate) fn without_blocking(work: impl FnOnce()) {
    let outer = MUST_NOT_BLOCK.replace(true);
    let _restore = scopeguard::guard(outer, |outer| MUST_NOT_BLOCK.set(outer));
    work();
}

/// Leaves `action` to the next pass. Makes no driver call.
#[cold]
pub(crate) fn defer(action: impl FnOnce() + Send + 'static) {
    if process::is_running() {
        DEFERRED.push(Item::new(Pending::default(), FreedBytes::default(), action));
    } else {
        mem::forget(action);
    }
}

/// Drops `thing` once `work` has finished: now, or else in a later pass or call of this.
///
/// Does not wait for the work. Call it where the driver may be called, with no lock held.
pub fn drop_after(work: Pending, held: FreedBytes, thing: impl Send + 'static) {
    run_finished(POLLS_PER_NEW_ITEM);
    UNFINISHED.run_if(Item::new(work, held, move || drop(thing)), has_finished);
}

/// Blocks until `work` has finished, and then calls `free`. If there is no telling whether it has,
/// `free` leaks. On a thread that must not block, both are left to a later pass.
pub fn wait_and_free(work: Pending, held: FreedBytes, free: impl FnOnce() + Send + 'static) {
    if MUST_NOT_BLOCK.get() {
        UNFINISHED.run_if(Item::new(work, held, free), has_finished);
    } else if wait_to_free(&work).is_ok() {
        free();
    } else {
        mem::forget(free);
    }
}

/// As [`wait_and_free`], for a `free` in which the driver waits for the whole device.
pub(crate) fn wait_and_free_blocking(
    work: Pending,
    held: FreedBytes,
    free: impl FnOnce() + Send + 'static,
) {
    if MUST_NOT_BLOCK.get() || (is_signal_awaited() && !is_backlog_large()) {
        BLOCKING.push(Item::new(work, held, free));
    } else {
        wait_and_free(work, held, free);
    }
}

/// As [`wait_and_free_blocking`], for a driver call that needs the context of `device`.
pub(crate) fn free_after(
    device: &Device,
    work: Pending,
    held: FreedBytes,
    free: impl Fn() -> Result<()> + Send + 'static,
) {
    let device = device.clone();
    wait_and_free_blocking(work, held, move || device.free(free));
}

/// Blocks until `work` has finished, so that what it uses can be freed. After an error the work may
/// still be running, so what it uses must leak.
pub(crate) fn wait_to_free(work: &Pending) -> Result<()> {
    retry_once(|| work.wait())
}

/// Keeps passes from starting a blocking free. Hold it while queueing work that may wait for the
/// host, such as a callback or a wait for a signal. Call it with no stream's lock held.
pub(crate) fn while_queueing_a_host_wait() -> ReadGuard<'static, { rank::IDLE_DEVICE }> {
    IDLE_DEVICE.read()
}

/// Notes that `work` ends with a wait for a signal.
pub(crate) fn note_signal_wait(work: Pending) {
    SIGNAL_WAITS.lock().get_or_insert_default().grow(|waits| waits.merge(work));
}

/// Has each pass call `trim`, with no lock held, for as long as that returns true. Only the first
/// function that is given is kept.
pub fn trim_in_each_pass(trim: fn() -> bool) {
    TRIM_POOLS.get_or_init(|| trim);
    request_background_pass();
}

/// Drops what was dropped in host callbacks. Waits for no work. Call it with no lock held.
#[inline]
pub fn run_deferred() {
    if !DEFERRED.is_empty() && process::is_allowed() {
        without_blocking(|| DEFERRED.run_each(usize::MAX, |_| Ok(true)));
    }
}

/// The pass after a stream or a device has been synchronised. It may block.
pub(crate) fn after_synchronize() {
    pass(usize::MAX);
    if !BLOCKING.is_empty() && !is_signal_awaited() {
        BLOCKING.run_each(usize::MAX, has_finished);
    }
}

/// The pass after any other wait for the device. It waits for no work.
#[inline]
pub(crate) fn after_wait() {
    after_poll();
    free_while_idle();
}

/// The pass after a future has become ready. It makes no blocking free, since that would also wait
/// for other libraries' streams.
#[inline]
pub(crate) fn after_poll() {
    pass(POLLS_AFTER_A_WAIT);
}

/// The pass before memory is taken from the driver or the system, so that a program cannot allocate
/// faster than its drops take effect. It may block.
pub fn before_allocating() {
    if !process::is_allowed() || MUST_NOT_BLOCK.get() {
        return;
    }
    run_deferred();
    run_finished(POLLS_PER_NEW_ITEM);
    free_while_idle();
    if is_backlog_large() {
        BLOCKING.run_each(usize::MAX, has_finished);
    }
}

/// How much of the device's memory waits to be freed.
pub fn bytes_to_reclaim(device: &Device) -> usize {
    [&UNFINISHED, &BLOCKING].map(|queue| queue.bytes(|held| held.is_on(device))).iter().sum()
}

/// Blocks until that memory can be freed, and frees it.
pub fn reclaim_all(device: &Device) {
    for queue in [&UNFINISHED, &BLOCKING] {
        queue.run_each(usize::MAX, |item| {
            if item.held.is_on(device) {
                wait_to_free(&item.work).map(|()| true)
            } else {
                Ok(false)
            }
        });
    }
}

/// Everything but the blocking frees. Says whether some pool has a release threshold.
#[inline]
fn pass(max_polls: usize) -> bool {
    run_deferred();
    run_finished(max_polls);
    let mut has_thresholds = false;
    if let Some(trim) = TRIM_POOLS.get() {
        // A pool's upstream may be a user's, whose panic must not end the background thread.
        without_blocking(|| has_thresholds = catch_unwind(trim).unwrap_or(true));
    }
    has_thresholds
}

#[inline]
fn run_finished(max_polls: usize) {
    thread_local! {
        /// A thing's own drop can come here, which must not nest as deep as the queue is long.
        static IS_POLLING: Cell<bool> = const { Cell::new(false) };
    }
    if !UNFINISHED.is_empty() && !IS_POLLING.replace(true) {
        without_blocking(|| UNFINISHED.run_each(max_polls, has_finished));
        IS_POLLING.set(false);
    }
}

/// Makes the blocking frees for as long as all streams are idle.
fn free_while_idle() {
    for _ in 0..BLOCKING.len() {
        // Waiting for the lock would hold up the readers.
        let Some(_idle) = IDLE_DEVICE.try_write() else { return };
        if !live_streams::timelines().iter().all(|timeline| timeline.is_idle()) {
            return;
        }
        BLOCKING.run_each(1, has_finished);
    }
}

fn is_backlog_large() -> bool {
    !BLOCKING.is_empty()
        && (BLOCKING.len() >= MAX_BACKLOG_ITEMS || BLOCKING.bytes(|_| true) >= MAX_BACKLOG_BYTES)
}

/// Whether some stream may be waiting for a signal, which this very thread may have to change.
fn is_signal_awaited() -> bool {
    let waits = SIGNAL_WAITS.lock().clone();
    waits.is_some_and(|waits| matches!(probe(&waits, 0), Ok(false)))
}

fn has_finished(item: &Item) -> Result<bool> {
    probe(&item.work, 0)
}

fn request_background_pass() {
    background::request(background_pass);
}

/// The background thread's pass. Says whether another will be needed.
fn background_pass() -> bool {
    let has_thresholds = pass(usize::MAX);
    free_while_idle();
    has_thresholds || [&DEFERRED, &UNFINISHED, &BLOCKING].iter().any(|queue| !queue.is_empty())
}
