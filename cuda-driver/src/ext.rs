//! What `cuda-mem` and `cuda-graph` need from this crate.
//!
//! They pin its exact version. **Nothing here is covered by its compatibility promise.**

use cuda_sys::driver as sys;

pub use crate::capture::{Capture, Uses, replay};
pub use crate::memory::{Owner, adopt, allocate_device, array_layout, free_device};
pub use crate::process::{check, clean_up, run_deferred};
pub use crate::raw::Handle;
pub use crate::sync::lock;
use crate::{Device, Pending, Result, Stream};

/// Runs `call` with the device's context current.
pub fn enter<R>(device: &Device, call: impl FnOnce() -> Result<R>) -> Result<R> {
    device.enter(call)
}

/// A number that no other stream has had or will have.
#[inline]
pub fn stream_id(stream: &Stream) -> u64 {
    stream.timeline().id
}

/// Whether all of `pending` is on the stream with this id.
#[inline]
pub fn is_only_on(pending: &Pending, stream: u64) -> bool {
    pending.is_only_on(stream)
}

/// Records the events that [`poll`] needs. Blocks while a stream's queue is full.
pub fn fence(pending: &Pending) -> Result<()> {
    pending.fence()
}

/// Forgets the work that is known to have finished, and says whether that was all. Never blocks.
pub fn poll(pending: &mut Pending) -> bool {
    pending.poll()
}

/// A graph as a capture leaves it. The receiver destroys it.
pub type RawGraph = Handle<sys::CUgraph>;

/// Runs `free`, which destroys something, with the device's context current. If it fails twice,
/// that leaks.
pub fn free(device: &Device, free: impl Fn() -> Result<()>) {
    device.free(free);
}
