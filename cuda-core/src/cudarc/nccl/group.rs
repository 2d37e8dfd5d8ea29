//! Queueing NCCL's operations.
//!
//! NCCL queues the work of a group only when the group ends. So every stream of the group is lent
//! before it starts, and stays lent until it has ended.

use cuda_driver::{OwnedSlice, Result, Stream, View, ViewMut};
use cudarc::nccl::result;

use super::collective::{Call, Collective};
use super::comm::Comm;
use super::raw::nccl_error;

/// All that the operations of a group use on one stream.
struct StreamUses<'a> {
    stream: &'a Stream,
    read: Vec<View<'a, u8>>,
    written: Vec<ViewMut<'a, u8>>,
    /// The tokens of the communicators.
    tokens: Vec<OwnedSlice<u8>>,
}

impl Comm {
    /// Queues `collective` on `stream`. NCCL may block in the first operation that needs a
    /// connection, until the other ranks have queued theirs.
    ///
    /// Do not call this inside a group that you have started with cudarc. NCCL would hold the work
    /// back until that group ends, when its memory may be gone.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths do not fit the
    ///   operation, the root or the peer does not exist, or the stream is another device's.
    /// - `InvalidArgument` if the two slices overlap, unless the shorter is exactly this rank's part
    ///   of the longer.
    /// - The errors of [`Stream::with_raw`], and those of NCCL.
    pub fn queue(&self, stream: &Stream, collective: Collective) -> Result<()> {
        Self::queue_group([(self, stream, collective)])
    }

    /// Queues several operations as one group, in which they make progress together. They may be on
    /// different communicators and streams. Blocks as [`queue`](Self::queue) does.
    ///
    /// # Errors
    ///
    /// The errors of `queue`. Unless the error is NCCL's, nothing has been queued.
    #[doc(alias = "ncclGroupStart", alias = "ncclGroupEnd")]
    pub fn queue_group<'a>(
        operations: impl IntoIterator<Item = (&'a Self, &'a Stream, Collective<'a>)>,
    ) -> Result<()> {
        let mut calls = Vec::new();
        let mut all_uses: Vec<StreamUses> = Vec::new();
        for (comm, stream, Collective { call, from, to }) in operations {
            call.check(comm.rank(), comm.world_size())?;
            calls.push((comm, stream, call));
            let position = all_uses.iter().position(|uses| uses.stream == stream);
            let position = position.unwrap_or_else(|| {
                all_uses.push(StreamUses { stream, read: vec![], written: vec![], tokens: vec![] });
                all_uses.len() - 1
            });
            let uses = &mut all_uses[position];
            uses.read.extend(from);
            uses.written.extend(to);
            uses.tokens.push(comm.raw.token());
        }
        if calls.is_empty() {
            return Ok(());
        }
        // SAFETY: the calls have been checked, and are made while all that they use is lent.
        while_lent(&mut all_uses, &|| unsafe { make_as_group(&calls) })
    }
}

/// Calls `queue` inside a `with_raw` on each of the streams.
fn while_lent(all_uses: &mut [StreamUses], queue: &dyn Fn() -> Result<()>) -> Result<()> {
    let Some((uses, rest)) = all_uses.split_first_mut() else { return queue() };
    let read = Vec::from_iter(&uses.read);
    let memory = (read, Vec::from_iter(&mut uses.written), Vec::from_iter(&mut uses.tokens));
    uses.stream.with_raw(memory, |_, _| while_lent(rest, queue))?
}

/// # Safety
///
/// The conditions of [`Call::make`] must hold for each call.
unsafe fn make_as_group(calls: &[(&Comm, &Stream, Call)]) -> Result<()> {
    result::group_start().map_err(nccl_error)?;
    let made = calls.iter().try_for_each(|(comm, stream, call)| {
        // SAFETY: the caller promises what the call needs.
        unsafe { call.make(comm.raw.get().handle.get(), stream.as_raw().cast()) }.map(drop)
    });
    // The group has to end even if a call has failed.
    made.and(result::group_end().map(drop)).map_err(nccl_error)
}
