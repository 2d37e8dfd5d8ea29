//! Counting the things that would not survive a checkpoint, although the driver would make one.
//!
//! With driver 580, a process that has imported memory, or has memory on a NUMA node of the host,
//! can be checkpointed but never restored. Write-combined memory and that of a pool on the host are
//! unmapped during a checkpoint, so a thread that touches them crashes. A process that has any of
//! these refuses to checkpoint itself. As a precaution, so does one that has exported memory, or
//! shares an event or a semaphore.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cuda_sys::{Error, ErrorKind, Result};

/// Keeps this process from checkpointing itself for as long as it lives.
///
/// Create it before the thing that it stands for, and drop it after that has been freed. No thread
/// can then slip past the check, because the calls that create things block in a locked process.
#[derive(Debug)]
pub struct CheckpointVeto(Reason);

#[derive(Clone, Copy, Debug)]
enum Reason {
    Sharing,
    HostMemory,
}

impl Reason {
    /// How many vetoes have this reason.
    fn count(self) -> &'static AtomicUsize {
        static COUNTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
        &COUNTS[self as usize]
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Sharing => "shares memory, an event or a semaphore with another process or API",
            Self::HostMemory => {
                "has write-combined memory, or a `DriverPool` or `VirtualMemory` on the host"
            }
        }
    }
}

impl CheckpointVeto {
    /// For something that another process or a graphics API has too.
    pub fn for_sharing() -> Self {
        Self::new(Reason::Sharing)
    }

    /// For host memory that a checkpoint would unmap. Ordinary pinned memory stays as it is.
    pub fn for_host_memory() -> Self {
        Self::new(Reason::HostMemory)
    }

    fn new(reason: Reason) -> Self {
        reason.count().fetch_add(1, SeqCst);
        Self(reason)
    }

    /// Wraps `free` so that the veto lasts until `free` is dropped, which may be after `self`.
    pub fn until<F: Fn() -> Result<()>>(&self, free: F) -> impl Fn() -> Result<()> + use<F> {
        let veto = self.clone();
        move || {
            let _captured = &veto;
            free()
        }
    }

    /// Fails if there is any veto. The process must be locked.
    pub(crate) fn check_there_is_none() -> Result<()> {
        let reasons = [Reason::Sharing, Reason::HostMemory];
        let Some(reason) = reasons.into_iter().find(|it| it.count().load(SeqCst) > 0) else {
            return Ok(());
        };
        let message = format!(
            "this process would not survive a checkpoint, because it {}; drop all of that, and then \
             synchronise the device",
            reason.describe()
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

impl Clone for CheckpointVeto {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for CheckpointVeto {
    fn drop(&mut self) {
        self.0.count().fetch_sub(1, SeqCst);
    }
}
