//! The foreign calls that are under way on one shared allocation.
//!
//! Our own operations note their uses and queue their work under one lock. A foreign call queues
//! its work later, with no lock held, so a fence that another stream asks for in between would miss
//! that work. A borrow normally rules such a use out. For shared slices, the call *claims* the
//! allocation instead, and other threads' conflicting uses wait until the call has ended.

use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use cuda_sys::{Error, ErrorKind, Result};

use super::access::Access;

/// How long a thread waits for a claim before it gives up. The call may be waiting for that thread.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// About as long as a foreign call takes to queue a few kernels.
const PAUSE: Duration = Duration::from_micros(20);

/// The thread and the access of each claim.
#[derive(Default)]
pub(super) struct Claims(Vec<(ThreadId, Access)>);

impl Claims {
    /// Whether a use with `access` by this thread has to wait.
    #[inline]
    pub(super) fn hold_back(&self, access: Access) -> bool {
        let is_other = |id| thread::current().id() != id;
        self.0.iter().any(|&(id, claimed)| claimed.conflicts_with(access) && is_other(id))
    }

    pub(super) fn add(&mut self, access: Access) {
        self.0.push((thread::current().id(), access));
    }

    /// Removes one of this thread's claims with `access`.
    pub(super) fn remove(&mut self, access: Access) {
        let own = (thread::current().id(), access);
        if let Some(index) = self.0.iter().position(|&claim| claim == own) {
            self.0.swap_remove(index);
        }
    }
}

/// One operation's wait for claims to end.
#[derive(Default)]
pub(crate) struct ClaimWait {
    since: Option<Instant>,
}

impl ClaimWait {
    /// Sleeps before the operation's next attempt, or fails if it has waited for too long. Call it
    /// with no stream's lock held.
    #[cold]
    pub(crate) fn pause(&mut self) -> Result<()> {
        if self.since.get_or_insert_with(Instant::now).elapsed() > MAX_WAIT {
            let message = format!(
                "another thread has had this shared memory in `with_raw` for over {MAX_WAIT:?}, \
                 and may be waiting for this thread"
            );
            return Err(Error::new(ErrorKind::HeldByHost, message));
        }
        thread::sleep(PAUSE);
        Ok(())
    }
}
