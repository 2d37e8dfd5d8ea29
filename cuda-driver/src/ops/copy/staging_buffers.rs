//! The pinned memory that staged copies pass through, and the limit on how much of it there is.

use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{ErrorKind, Result};

use crate::base::{copy_threads, retry_once, thread_pool};
use crate::device::{Device, RawEvent};
use crate::memory::{PinnedPage, raise_extra_pinned_room, set_extra_pinned_room};
use crate::stream::Stream;

/// The most bytes that a thread copies in one piece.
pub(super) const CHUNK: usize = 2 << 20;
const BUFFER_BYTES: usize = 2 * CHUNK;

/// One thread's two chunks. The thread copies to or from one while the bus works on the other.
pub(super) struct StagingBuffer {
    pub(super) chunks: [Chunk; 2],
    memory: PinnedPage,
}

pub(super) struct Chunk {
    pub(super) address: usize,
    /// Follows the last copy that was queued with the chunk.
    pub(super) used: RawEvent,
}

/// For each device that has had a staged copy, how many buffers it has in use.
static IN_USE: Mutex<Vec<(Device, usize)>, { rank::STAGING_COUNTS }> = Mutex::new(Vec::new());

/// How many buffers a device may use at once: one for each helper thread, and one for their caller.
fn max_buffers(helpers: usize) -> usize {
    if helpers == 0 { 0 } else { helpers + 1 }
}

impl StagingBuffer {
    /// Runs `work` with a buffer, or does nothing if none can be had. `work` may use the buffer on
    /// `stream`, and must have waited for that unless it fails. The stream's context must be current.
    pub(super) fn with(stream: &Stream, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let device = stream.device();
        if !count_in(device)? {
            return Ok(());
        }
        let _count_out = scopeguard::guard(device, count_out);
        let buffer = match Self::new(device) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(()),
            buffer => buffer?,
        };
        let outcome = work(&buffer);
        // SAFETY: the stream is live.
        let wait = || unsafe { sys::cuStreamSynchronize(stream.as_raw()) };
        if outcome.is_err() && retry_once(wait).is_err() {
            // The bus may still be using the memory.
            std::mem::forget(buffer.memory);
        }
        outcome
    }

    fn new(device: &Device) -> Result<Self> {
        let memory = PinnedPage::take(device, BUFFER_BYTES)?;
        let chunk = |index: usize| -> Result<Chunk> {
            let address = memory.address() as usize + index * CHUNK;
            Ok(Chunk { address, used: RawEvent::new(device, false)? })
        };
        Ok(Self { chunks: [chunk(0)?, chunk(1)?], memory })
    }
}

/// Counts one more buffer as in use on `device`. Returns false if it has all that it may.
fn count_in(device: &Device) -> Result<bool> {
    let max = max_buffers(copy_threads()?);
    let mut in_use = IN_USE.lock();
    if let Some((_, count)) = in_use.iter_mut().find(|(known, _)| known == device) {
        let is_allowed = *count < max;
        *count += usize::from(is_allowed);
        return Ok(is_allowed);
    }
    in_use.push((device.clone(), 1));
    raise_extra_pinned_room(in_use.len() * max * BUFFER_BYTES);
    Ok(true)
}

fn count_out(device: &Device) {
    if let Some((_, count)) = IN_USE.lock().iter_mut().find(|(known, _)| known == device) {
        *count -= 1;
    }
}

/// Sets [`copy_threads`] for the whole process. With 0, every copy is left to the driver.
///
/// Threads start when a copy first needs them, and sleep between copies. Each, and the caller,
/// keeps 4 MiB of pinned memory for each device that it has copied with. Lowering the number ends
/// threads and frees their memory, for which the driver may wait for running kernels.
///
/// # Errors
///
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `count` is over 256.
pub fn set_copy_threads(count: usize) -> Result<()> {
    thread_pool::set_size(count)?;
    let devices = IN_USE.lock().len();
    set_extra_pinned_room(devices * max_buffers(count) * BUFFER_BYTES);
    Ok(())
}
