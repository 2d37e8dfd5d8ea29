//! The buffers that a graph's replay overwrites, because a later capture gave them the same bytes.

use std::sync::{Arc, Weak};

use cuda_driver::ext::uses::Validity;
use cuda_sys::ext::{Mutex, rank};

/// The buffers that one graph's replay overwrites. They come from later captures in the same arena.
#[derive(Default)]
pub struct Overwrites(Mutex<Vec<Weak<Validity>>, { rank::OVERWRITES }>);

impl Overwrites {
    /// Notes that the graph's replay overwrites `buffer`.
    pub fn add(&self, buffer: &Arc<Validity>) {
        let mut buffers = self.0.lock();
        // Remove the buffers that have been dropped before the list has to grow.
        if buffers.len() == buffers.capacity() {
            buffers.retain(|buffer| buffer.strong_count() > 0);
        }
        buffers.push(Arc::downgrade(buffer));
    }

    /// Marks each buffer as overwritten, because the graph has been queued.
    pub fn apply(&self) {
        self.0.lock().retain(|buffer| {
            let Some(buffer) = buffer.upgrade() else { return false };
            buffer.set_overwritten();
            true
        });
    }
}
