//! The threads that help with large copies and with pinning.
//!
//! Not a general pool: a thread of rayon's that waits for a job runs others meanwhile, and a copy
//! waits with its stream's lock held.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Condvar;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, iter, mem, thread};

use cuda_sys::Result;
use cuda_sys::ext::{Mutex, rank};

use super::error::{ensure, invalid};
use super::process;

/// More add nothing: with the calling thread, these fill a PCIe 5 bus.
const MOST_BY_DEFAULT: usize = 11;
const MOST: usize = 256;

type Job<'a> = &'a (dyn Fn() + Sync);

struct Offer {
    id: u64,
    /// Valid until the offer is removed.
    job: Job<'static>,
    /// How many more helpers may start on it, and how many are at it.
    wanted: usize,
    busy: usize,
}

struct Crew {
    /// How many threads there may be. None until it is first needed or set.
    size: Option<usize>,
    threads: usize,
    offers: Vec<Offer>,
    next_id: u64,
}

static CREW: Mutex<Crew, { rank::THREAD_POOL }> =
    Mutex::new(Crew { size: None, threads: 0, offers: vec![], next_id: 0 });
static OFFERED: Condvar = Condvar::new();
static LEFT: Condvar = Condvar::new();

/// How many threads may help the calling one with a large copy to or from a plain slice.
///
/// Unless it was [set](crate::set_copy_threads), that is the variable `CUDA_CORE_COPY_THREADS`, or else
/// enough to use three quarters of the cores, and at most 11.
///
/// # Errors
///
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the variable is no number up to 256.
/// Large copies and large pinned allocations then fail in the same way.
pub fn copy_threads() -> Result<usize> {
    process::check()?;
    let mut crew = CREW.lock();
    let size = crew.size.map_or_else(default_size, Ok)?;
    Ok(*crew.size.insert(size))
}

fn default_size() -> Result<usize> {
    let Some(value) = env::var_os("CUDA_CORE_COPY_THREADS").filter(|value| !value.is_empty())
    else {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        return Ok((cores * 3 / 4).saturating_sub(1).min(MOST_BY_DEFAULT));
    };
    let size = value.to_str().and_then(|text| text.parse().ok()).filter(|&size| size <= MOST);
    size.ok_or_else(|| {
        let message = format!("CUDA_CORE_COPY_THREADS is {value:?}, but must be 0 to {MOST}");
        invalid(message)
    })
}

/// Sets the number of helper threads. Threads beyond it end once they are idle.
pub(crate) fn set_size(count: usize) -> Result<()> {
    process::check()?;
    ensure(count <= MOST, || format!("there can be at most {MOST} copy threads, not {count}"))?;
    CREW.lock().size = Some(count);
    OFFERED.notify_all();
    Ok(())
}

/// Runs `job` on this thread, and on up to `helpers` others that are free before that run ends.
/// Returns when all have finished. A run must leave nothing for others to do.
pub(crate) fn share(helpers: usize, job: Job) {
    let mut crew = CREW.lock();
    let id = crew.next_id;
    crew.next_id += 1;
    // SAFETY: helpers use it only while they count as busy, which `retract` waits out.
    let lent = unsafe { mem::transmute::<Job<'_>, Job<'static>>(job) };
    crew.offers.push(Offer { id, job: lent, wanted: helpers, busy: 0 });
    // If a thread cannot be started, the others do its part.
    let start = || thread::Builder::new().name("cuda-copy".into()).spawn(help).is_ok();
    while crew.threads < helpers.min(crew.size.unwrap_or(0)) && start() {
        crew.threads += 1;
    }
    drop(crew);
    let _retract = scopeguard::guard(id, retract);
    OFFERED.notify_one();
    job();
}

/// Takes an offer back, and waits for the helpers that have started on it.
fn retract(id: u64) {
    let mut crew = CREW.lock();
    crew.offer(id).wanted = 0;
    while crew.offer(id).busy > 0 {
        crew = crew.wait(&LEFT);
    }
    crew.offers.retain(|offer| offer.id != id);
}

fn help() {
    let mut crew = CREW.lock();
    while crew.threads <= crew.size.unwrap_or(0) {
        let Some(offer) = crew.offers.iter_mut().find(|offer| offer.wanted > 0) else {
            crew = crew.wait(&OFFERED);
            continue;
        };
        (offer.wanted, offer.busy) = (offer.wanted - 1, offer.busy + 1);
        let (id, job, wanted) = (offer.id, offer.job, offer.wanted);
        drop(crew);
        // Waking a thread takes long enough that the caller should not do it for all.
        (0..wanted.min(2)).for_each(|_| OFFERED.notify_one());
        // A piece would be left undone, and the copy be taken for complete.
        catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| std::process::abort());
        crew = CREW.lock();
        let offer = crew.offer(id);
        (offer.wanted, offer.busy) = (0, offer.busy - 1);
        if offer.busy == 0 {
            LEFT.notify_all();
        }
    }
    crew.threads -= 1;
}

impl Crew {
    fn offer(&mut self, id: u64) -> &mut Offer {
        self.offers.iter_mut().find(|offer| offer.id == id).expect("it stays until all have left")
    }
}

/// A range of host memory, handed out piece by piece. Pieces end at multiples of their size, so
/// that two threads seldom fault in the same huge page.
pub(crate) struct Pieces {
    /// How far the range starts into its first piece.
    skew: usize,
    len: usize,
    size: usize,
    next: AtomicUsize,
}

impl Pieces {
    pub(crate) fn new(address: usize, len: usize, size: usize) -> Self {
        Self { skew: address % size, len, size, next: 0.into() }
    }

    /// The offsets of pieces that nobody else gets.
    pub(crate) fn take(&self) -> impl Iterator<Item = Range<usize>> {
        iter::from_fn(|| {
            let at = self.next.fetch_add(self.size, Relaxed);
            let piece = at.saturating_sub(self.skew)..(at + self.size - self.skew).min(self.len);
            (!piece.is_empty()).then_some(piece)
        })
    }

    /// What nobody has taken.
    pub(crate) fn rest(self) -> Range<usize> {
        self.next.into_inner().saturating_sub(self.skew).min(self.len)..self.len
    }
}
