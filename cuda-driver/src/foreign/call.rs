//! Lending a stream and memory to a foreign call.
//!
//! The stream is ordered before the call, and the memory is stamped again after it. No lock is held
//! in between, so the call can nest, allocate, drop, and wait for other threads.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::driver as sys;

use super::Lend;
use super::export::Unguarded;
use crate::capture::{self, Uses};
use crate::memory::Use;
use crate::{Result, Stream, process};

impl Stream {
    /// Lends the raw stream and the addresses of `memory` to `call`, which queues another library's
    /// work with them, and returns what that returns. Does not block.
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
    /// Only work that is on this stream, or joined to it, when `call` returns or panics is covered.
    /// For a group of calls on several streams, nest one `with_raw` in another. Outside a capture,
    /// none can start on the stream meanwhile, and the host gets no guard on `memory`.
    ///
    /// # Errors
    ///
    /// Those of [`Kernel::launch`](crate::Kernel::launch) for its arguments, and then `call` is not
    /// called. If the driver fails after `call`, the memory leaks, and later work on other streams
    /// may not be ordered after that of `call`.
    pub fn with_raw<M: Lend, R>(
        &self,
        mut memory: M,
        call: impl FnOnce(sys::CUstream, M::Raw) -> R,
    ) -> Result<R> {
        process::check()?;
        let mut uses = Vec::new();
        let addresses = memory.lend(&mut uses);
        self.device().enter(|| {
            let open = Open::new(self, &uses)?;
            let outcome = catch_unwind(AssertUnwindSafe(|| call(self.as_raw(), addresses)));
            let closed = open.close();
            let value = outcome.unwrap_or_else(|panic| resume_unwind(panic));
            closed.map(|()| value)
        })
    }
}

/// A foreign call for which the stream has been ordered.
struct Open<'a> {
    stream: &'a Stream,
    uses: &'a [Use<'a>],
    /// Some during a capture.
    start: Option<capture::CallStart>,
    unguarded: Vec<Unguarded>,
}

impl<'a> Open<'a> {
    fn new(stream: &'a Stream, uses: &'a [Use<'a>]) -> Result<Self> {
        uses.iter().try_for_each(|used| used.check_reach(stream.device()))?;
        stream.users().calls.fetch_add(1, Relaxed);
        let mut open = Self { stream, uses, start: None, unguarded: Vec::new() };
        if stream.is_captured() {
            open.start = Some(capture::begin_call(stream, uses)?);
            return Ok(open);
        }
        open.unguarded = uses.iter().map(|&used| Unguarded::new(used)).collect::<Result<_>>()?;
        // The call may wait for another stream, which must not find its fence behind it.
        stream.hand_off()?;
        stream.submit(uses, || Ok(())).map(|()| open)
    }

    fn close(mut self) -> Result<()> {
        let closed = match self.start.take() {
            Some(start) => capture::end_call(self.stream, self.uses, start),
            // Another stream may have ended the epoch before the work was queued.
            None => self.stream.submit(self.uses, || Ok(())),
        };
        closed.inspect_err(|_| mem::forget((Uses::of(self.uses), mem::take(&mut self.unguarded))))
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.stream.users().calls.fetch_sub(1, Relaxed);
    }
}
