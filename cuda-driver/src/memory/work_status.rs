//! Whether a capture's work has been queued. A buffer that the capture has grown keeps its new
//! length only if so.

use std::sync::OnceLock;

/// Whether the work of one capture has been queued, never will be, or still may be.
pub struct WorkStatus {
    /// The capture's id.
    pub capture: u64,
    /// Unset while the work may still be queued.
    is_queued: OnceLock<bool>,
}

impl WorkStatus {
    /// Creates the status of a capture whose work has not been queued yet.
    pub fn new(capture: u64) -> Self {
        Self { capture, is_queued: OnceLock::new() }
    }

    /// Whether the work has been queued at least once.
    pub fn is_queued(&self) -> bool {
        self.is_queued.get() == Some(&true)
    }

    /// Whether the work has been dropped without ever being queued.
    pub fn is_discarded(&self) -> bool {
        self.is_queued.get() == Some(&false)
    }

    /// Decides the status, unless it has been decided before. Returns whether this call did.
    pub fn decide(&self, is_queued: bool) -> bool {
        self.is_queued.set(is_queued).is_ok()
    }
}
