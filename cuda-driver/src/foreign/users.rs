//! What a stream knows of other libraries' use of it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::ordering::Turn;
use crate::sync::lock;
use crate::{Error, ErrorKind, Pending, Result, Stream};

/// Both counts rise before a turn of what they count, and so are exact in later turns.
#[derive(Default)]
pub(crate) struct Users {
    /// Calls of `with_raw` that are under way.
    pub(super) calls: AtomicUsize,
    /// Exports that it is the consumer of.
    pub(super) exports: AtomicUsize,
    /// All that was queued before its latest capture, if there were exports then.
    before_capture: Mutex<Pending>,
}

impl Stream {
    /// Gives all work so far its fence, since it can have none during the capture.
    pub(crate) fn prepare_for_capture(&self, turn: &mut Turn) -> Result<()> {
        let users = self.users();
        if users.calls.load(Relaxed) > 0 {
            let message = "a stream cannot start or join a capture during its `with_raw`";
            return Err(Error::new(ErrorKind::Capture, message));
        }
        if users.exports.load(Relaxed) > 0 {
            *lock(&users.before_capture) = turn.fence_all(self.timeline())?;
        }
        turn.hand_off()
    }

    /// All that has been queued, tracked or not, on a stream that has an export. Fails while
    /// another library captures it.
    pub(super) fn work_so_far(&self) -> Result<Pending> {
        let (mut work, raw) = (Pending::default(), &self.timeline().stream);
        if !self.is_captured() && raw.is_foreign {
            raw.refuse_capturing("noting queued work")?;
        }
        if !work.add(self.timeline())? {
            return Ok(lock(&self.users().before_capture).clone());
        }
        // The consumer may go on to wait for another stream.
        self.hand_off().map(|()| work)
    }
}
