//! What a stream needs from a capture, which `cuda-graph` implements.

use std::alloc::Layout;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use cuda_sys::Result;

use super::handle::Stream;
use crate::base::{KernelCall, capture_error, not_capturable, process};
use crate::memory::{AllocationRef, CAPTURE_CHECK, OwnedSlice, Use, WorkStatus};

/// Takes the operations of captured streams, and builds graphs from them.
///
/// A capture belongs to the thread that began it, and the recorder keeps it in that thread's
/// storage so that recording takes no lock. So one recorder serves every capture, and a stream
/// holds only its index among the members of its capture. A method that is given a stream which
/// this thread is not capturing fails with [`Capture`](crate::ErrorKind::Capture), except for
/// `wait_for_fork_point` and `note_replacement`.
pub trait Recorder: Sync {
    /// The id of the stream's capture. It is never 0, and is never given out again.
    fn capture_id(&self, stream: &Stream) -> Result<u64>;

    /// Whether the stream's capture is a step, whose graph the user never sees.
    fn is_step(&self, stream: &Stream) -> Result<bool>;

    /// Adds a copy, a fill or any other operation on `uses` that is not a launch. `call` has the
    /// driver capture it, and is called at most once.
    fn record(
        &self,
        stream: &Stream,
        uses: &[Use],
        call: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()>;

    /// As [`record`](Self::record), for the launch that `kernel` describes.
    fn record_launch(
        &self,
        stream: &Stream,
        kernel: &KernelCall,
        uses: &[Use],
        call: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()>;

    /// Adds all that another library queues in `call` as one operation on `uses`. `call` may use
    /// the recorder itself. It is not called if the graph cannot have those uses.
    fn record_foreign_call(
        &self,
        stream: &Stream,
        uses: &[Use],
        call: &mut dyn FnMut(),
    ) -> Result<()>;

    /// Adds `copies`, which are independent and make `uses`, to a step as one node whatever their
    /// number. Returns false, and adds nothing, if the step needs a node for each copy.
    ///
    /// # Safety
    ///
    /// Both ranges of each copy must lie in the memory of `uses`, and no copy may write bytes that
    /// another reads or writes.
    unsafe fn record_batch(
        &self,
        stream: &Stream,
        copies: &[BatchedCopy],
        uses: &[Use],
    ) -> Result<bool>;

    /// Remembers the stream's work so far as a point that other streams can wait for, under `key`.
    /// Returns the capture's id.
    fn add_fork_point(&self, stream: &Stream, key: usize) -> Result<u64>;

    /// Makes `stream` wait for a fork point, and join its capture if it is not part of that yet.
    /// Returns false unless that capture is open on this thread.
    fn wait_for_fork_point(&self, stream: &Stream, capture: u64, key: usize) -> Result<bool>;

    /// A pinned copy of `values`, for the graph to upload in each replay.
    fn keep_values(&self, stream: &Stream, values: &[u8]) -> Result<OwnedSlice<u8>>;

    /// Allocates from the capture's arena. `layout` must not be empty.
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<OwnedSlice<u8>>;

    /// Notes that `bytes` of new memory have been allocated during the capture, from somewhere
    /// other than its arena.
    fn note_allocation(&self, stream: &Stream, memory: AllocationRef, bytes: usize) -> Result<()>;

    /// Notes that the latest operation has replaced all values of a buffer that this capture
    /// allocated at `address`. `initial` says how to write the same values without the graph.
    fn note_replacement(
        &self,
        stream: &Stream,
        memory: AllocationRef,
        address: u64,
        initial: Option<InitialValues>,
    );

    /// Notes that the capture is about to write new elements at the end of `memory`. Returns the
    /// status that will tell whether that write ever runs, or `None` if the capture allocated the
    /// memory. In a conditional's body, fails unless the memory was allocated in that body.
    fn note_growth(
        &self,
        stream: &Stream,
        memory: AllocationRef,
    ) -> Result<Option<Arc<WorkStatus>>>;

    /// What the capture has had to do with `memory` so far.
    fn involvement(&self, stream: &Stream, memory: AllocationRef) -> Result<Involvement>;

    /// Fails if a use outside any capture clashes with a capture that this thread has open. The use
    /// is by the stream with the id `stream`, or else by the host.
    fn check_use_outside(&self, stream: Option<u64>, used: Use) -> Result<()>;
}

/// One copy of a [`Batch`](crate::Batch).
#[derive(Clone, Copy)]
pub struct BatchedCopy {
    /// The address of the target.
    pub to: u64,
    /// The address of the source.
    pub from: u64,
    /// The length of both.
    pub bytes: usize,
}

/// How to give a buffer the values of a fill or an upload that was captured and did not run.
pub enum InitialValues {
    /// By a fill with a value of 1, 2 or 4 bytes, which is repeated here to make 4.
    Fill([u8; 4]),
    /// From the capture's copy of the values.
    Upload(OwnedSlice<u8>),
}

/// What a capture has had to do with some memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Involvement {
    /// The capture has neither used the memory nor allocated it from its arena.
    None,
    /// The capture has work on the memory, or allocated it from its arena outside the open
    /// conditional's body.
    Used,
    /// The capture allocated the memory from its arena, inside any conditional's body that is open.
    Allocated,
}

static RECORDER: OnceLock<&'static dyn Recorder> = OnceLock::new();

/// Makes `recorder` serve every capture of the process. Only the first call has any effect.
pub fn set_recorder(recorder: &'static dyn Recorder) {
    RECORDER.get_or_init(|| recorder);
    CAPTURE_CHECK
        .get_or_init(|| |stream, used| installed_recorder().check_use_outside(stream, used));
}

/// The recorder. The caller must know that some capture has begun.
pub(super) fn installed_recorder() -> &'static dyn Recorder {
    *RECORDER.get().expect("the recorder is set before the first capture begins")
}

impl Stream {
    /// Where the stream's operations go, if it is being captured.
    #[inline]
    pub(crate) fn recorder(&self) -> Option<&'static dyn Recorder> {
        if self.is_captured() { RECORDER.get().copied() } else { None }
    }
}

/// Makes `stream` member number `index` of a capture, once `begin` has had the driver capture it.
/// Its timeline is suspended until [`leave_capture`].
pub fn join_capture(
    stream: &Stream,
    index: usize,
    begin: impl FnOnce() -> Result<()>,
) -> Result<()> {
    process::check()?;
    let mut stream_lock = stream.timeline().lock();
    if stream_lock.is_suspended() {
        return Err(not_capturable("starting or joining a capture"));
    }
    stream_lock.check_not_captured_by_owner()?;
    let users = stream.foreign_users();
    if users.calls.load(Relaxed) > 0 {
        return Err(capture_error("a stream cannot start or join a capture during its `with_raw`"));
    }
    // No fence can be recorded during the capture, so all earlier work gets its fence now.
    if users.exports.load(Relaxed) > 0 {
        let work = stream_lock.fence_all_work()?;
        *users.work_before_capture.lock() = work;
    }
    stream_lock.fence_earlier_uses()?;
    stream.device().enter(begin)?;
    stream_lock.set_suspended(true);
    stream.set_capture_index(Some(index));
    Ok(())
}

/// Undoes [`join_capture`], once the driver's capture of `stream` has ended.
pub fn leave_capture(stream: &Stream) {
    let mut stream_lock = stream.timeline().lock();
    stream.set_capture_index(None);
    stream_lock.set_suspended(false);
}
