//! The checks that memory has to pass before a stream or the host uses it outside a capture.

use std::sync::OnceLock;

use cuda_sys::Result;

use super::ended_exports::note_ended_exports;
use super::uses::Use;
use super::validity::Replay;
use crate::base::process;
use crate::ordering::Pending;

/// A check that fails if a use conflicts with a capture that this thread has open. It is given the
/// id of the stream that makes the use, or `None` for the host.
pub(crate) type CaptureCheck = fn(Option<u64>, Use) -> Result<()>;

/// The check, which belongs to a higher layer. It is set before the process's first capture begins.
pub(crate) static CAPTURE_CHECK: OnceLock<CaptureCheck> = OnceLock::new();

/// Fails if `uses` cannot be made now. `stream` is the id of the stream that makes them, or `None`
/// for the host. Call this with no stream's lock held.
#[inline]
pub(crate) fn check_uses(stream: Option<u64>, uses: &[Use]) -> Result<()> {
    prepare_uses(stream, uses.iter().copied())?;
    uses.iter().try_for_each(|used| used.check_validity(None))
}

/// The part of `check_uses` that does not look at validity. It brings the trackers up to date with
/// the exports that have ended, and fails if a use clashes with one of this thread's captures.
#[inline]
pub fn prepare_uses<'a>(
    stream: Option<u64>,
    mut uses: impl Iterator<Item = Use<'a>> + Clone,
) -> Result<()> {
    note_ended_exports(uses.clone());
    if process::is_capturing()
        && let Some(check) = CAPTURE_CHECK.get()
    {
        uses.try_for_each(|used| check(stream, used))?;
    }
    Ok(())
}

impl Use<'_> {
    /// Fails if this use would see values that were never written, or that have been lost. `replay`
    /// describes the graph that makes the use, if a graph does.
    #[inline]
    pub fn check_validity(self, replay: Option<Replay>) -> Result<()> {
        match self.memory.validity() {
            Some(validity) if validity.needs_check() => validity.check(self.access, replay),
            _ => Ok(()),
        }
    }

    /// Notes that this use has passed [`check_validity`](Self::check_validity) and has been queued.
    /// Only then may other threads rely on the values that it writes.
    #[inline]
    pub fn note_queued(self, replay: Option<Replay>) {
        if let Some(validity) = self.memory.validity()
            && self.access.is_write()
            && validity.needs_check()
        {
            validity.note_write(replay);
        }
    }

    /// The queued work that this use would have to wait for.
    pub(crate) fn conflicts(self) -> Pending {
        note_ended_exports([self].into_iter());
        self.memory.tracker().conflicts(self.access)
    }
}
