//! What `cuda-mem` and `cuda-graph` need from this crate.
//!
//! They pin its exact version. **Nothing here is covered by its compatibility promise.**

use cuda_sys::driver as sys;

pub use crate::capture::{Capture, Uses, replay};
pub use crate::memory::{Owner, Pages, adopt, allocate_device, array_layout, free_device};
pub use crate::ordering::{Clock, has_finished, probe};
pub use crate::process::{check, clean_up, is_allowed, on_synchronize, run_deferred};
pub use crate::raw::{Handle, insist};
pub use crate::sync::{lock, try_lock};
use crate::{Device, Result, Stream};

/// Runs `call` with the device's context current.
pub fn enter<R>(device: &Device, call: impl FnOnce() -> Result<R>) -> Result<R> {
    device.enter(call)
}

/// A number that no other stream has had or will have, and never 0.
#[inline]
pub fn stream_id(stream: &Stream) -> u64 {
    stream.timeline().id
}

/// A small number that no other live stream has, for indexing tables. It is reused.
#[inline]
pub fn stream_slot(stream: &Stream) -> usize {
    stream.slot()
}

/// The clock of `stream`.
pub fn clock(stream: &Stream) -> Clock {
    Clock::new(stream.timeline())
}

/// A graph as a capture leaves it. The receiver destroys it.
pub type RawGraph = Handle<sys::CUgraph>;

/// Runs `free`, which destroys something, with the device's context current. If it fails twice,
/// that leaks.
pub fn free(device: &Device, free: impl Fn() -> Result<()>) {
    device.free(free);
}
