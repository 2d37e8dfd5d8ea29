//! Lending a stream and memory to another library for the length of one call.
//!
//! Before the call, the stream is made to wait for conflicting work on the memory. The uses are
//! noted in the memory's trackers then, and again after the call. No lock is held in between, so
//! the call can nest, allocate, drop, and wait for other threads. `crate::ordering` defines
//! trackers and epochs.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::export::NoHostGuards;
use super::lend::Lend;
use crate::base::process;
use crate::memory::Use;
use crate::ordering::ClaimWait;
use crate::stream::{MayWait, Op, Stream};

impl Stream {
    /// Calls `call` with the raw stream and the addresses of `memory`, so that it can queue another
    /// library's work, and returns its result. Does not block.
    ///
    /// That work is ordered, and keeps its memory alive, as a launch with the same arguments would.
    /// During a capture it goes into the graph. The device's context is current in `call`.
    ///
    /// ```
    /// # cuda_sim::init();
    /// use cuda_driver::{Device, OwnedSlice};
    /// use cuda_sys::driver::cuMemcpyAsync;
    ///
    /// let device = Device::open(0)?;
    /// let (ours, other) = (device.new_stream()?, device.new_stream()?);
    /// let mut a = OwnedSlice::<u32>::uninit(&device, 4)?;
    /// let mut c = OwnedSlice::<u32>::uninit(&device, 4)?;
    /// a.fill(&other, 7)?;
    /// // SAFETY: both have 16 bytes, and the copy is queued on the stream.
    /// ours.with_raw((&a, &mut c), |stream, (a, c)| unsafe {
    ///     cuMemcpyAsync(c as u64, a as u64, 16, stream)
    /// })??;
    /// assert_eq!(c.to_vec(&other)?, [7; 4]);
    /// # Ok::<(), cuda_driver::Error>(())
    /// ```
    ///
    /// This covers only the work that is on this stream, or has been joined to it, by the time that
    /// `call` returns or panics. For a group of calls on several streams, nest one `with_raw` in
    /// another. If the stream is not being captured, no capture can begin on it during `call`, and
    /// the host cannot take a [guard](crate::DeviceSlice::read) on `memory`.
    ///
    /// If `memory` has [shared slices](crate::SharedSlice), other threads' conflicting work on it
    /// blocks until `call` has returned, and fails if that takes over ten seconds.
    ///
    /// # Errors
    ///
    /// Those that [`Kernel::launch`](crate::Kernel::launch) gives for its arguments, in which case
    /// `call` is not called. If the driver fails after `call`, the memory is leaked, and later work
    /// on other streams might not be ordered after the work that `call` queued.
    pub fn with_raw<M: Lend, R>(
        &self,
        mut memory: M,
        call: impl FnOnce(sys::CUstream, M::Raw) -> R,
    ) -> Result<R> {
        process::check()?;
        let mut uses = Vec::new();
        let addresses = memory.lend(&mut uses);
        self.device().enter(|| self.run_foreign_call(&uses, || call(self.as_raw(), addresses)))
    }

    /// Runs `call` as one operation on `uses`, even if it panics.
    fn run_foreign_call<R>(&self, uses: &[Use], call: impl FnOnce() -> R) -> Result<R> {
        uses.iter().try_for_each(|used| used.check_reach(self.device()))?;
        let calls = &self.foreign_users().calls;
        calls.fetch_add(1, Relaxed);
        let _end_of_call = scopeguard::guard((), |()| {
            calls.fetch_sub(1, Relaxed);
        });

        // A panic is held back until the work that `call` has queued so far has been noted.
        let mut call = Some(call);
        let mut outcome = None;
        let mut run = || outcome = call.take().map(|call| catch_unwind(AssertUnwindSafe(call)));
        let mut no_host_guards = Vec::new();
        let noted = if let Some(recorder) = self.recorder() {
            recorder.record_foreign_call(self, uses, &mut run)
        } else {
            let _claims = claim(uses)?;
            no_host_guards =
                uses.iter().map(|&used| NoHostGuards::new(used)).collect::<Result<_>>()?;
            self.enqueue(Op::capturable(uses).may_wait(MayWait::ForStreams), || Ok(()))?;
            run();
            // The uses are noted again, because the epoch may have ended before the work was
            // queued.
            self.enqueue(Op::capturable(uses), || Ok(()))
        };

        let Some(outcome) = outcome else {
            return Err(noted.expect_err("the recorder skips the call only after an error"));
        };
        if noted.is_err() {
            // Work has been queued that no tracker knows of, so the memory must never be freed.
            mem::forget((Vec::from_iter(uses.iter().map(|used| used.retain())), no_host_guards));
        }
        let value = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        noted.map(|()| value)
    }
}

/// Claims those of `uses` whose memory has shared slices, until the result is dropped. Blocks while
/// another thread has a claim that conflicts.
fn claim<'a>(uses: &'a [Use<'a>]) -> Result<impl Sized + 'a> {
    let end = |claimed: &[Use]| {
        claimed.iter().for_each(|used| used.memory.tracker().end_claim(used.access));
    };
    let mut wait = ClaimWait::default();
    // A thread that waited with some claims held could deadlock with one that wants those.
    while let Some(refused) =
        uses.iter().position(|used| !used.memory.tracker().try_claim(used.access))
    {
        end(&uses[..refused]);
        wait.pause()?;
    }
    Ok(scopeguard::guard(uses, end))
}
