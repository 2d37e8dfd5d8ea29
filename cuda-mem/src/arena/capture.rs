//! Reserving an arena for one capture, and undoing its growth if that capture fails.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::reclaim::{FreedBytes, drop_after};
use cuda_driver::ext::uses::Allocation;
use cuda_driver::{Error, ErrorKind, Pending, Result, Stream, ext};

use super::memory::Memory;
use super::overwrites::Overwrites;
use super::shared::{Arena, Footprint, Shared};

/// Reserves an arena for one capture. Keep it until the captured work has been queued, discarded or
/// [added as a graph](Self::add_graph), because an arena that is not reserved may shrink.
///
/// Dropping it without [`keep_growth`](Self::keep_growth) gives back the memory that the capture
/// has added, as far as the buffers that are still alive allow.
pub struct ArenaCapture {
    arena: Arena,
    /// The length of the arena's memory when the capture began. It is `None` once the growth is to
    /// be kept.
    len_before: Option<usize>,
}

impl ArenaCapture {
    /// Reserves `arena` for a capture of `stream`. `is_replayed` is false for a step, which runs
    /// only once.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::InvalidArgument`] if the arena belongs to another device, and with
    /// [`ErrorKind::Capture`] if another capture is using it.
    pub fn begin(arena: &Arena, stream: &Stream, is_replayed: bool) -> Result<Self> {
        if *stream.device() != arena.0.device {
            return Err(invalid(format!("an {arena:?} cannot be used to capture {stream:?}")));
        }
        if arena.0.is_reserved.swap(true, Ordering::Acquire) {
            return Err(Error::new(ErrorKind::Capture, "another capture is using this arena"));
        }
        let mut state = arena.0.state.lock();
        arena.0.release_surplus(&mut state);
        state.stream = ext::ordering::stream_id(stream);
        arena.0.free_idle_blocks(&mut state);
        state.ranges.forget_users();
        state.end_of_capture = Some(0);
        state.footprint = is_replayed.then(Footprint::default);
        state.graphs.retain(|(overwrites, _)| overwrites.strong_count() > 0);
        let len_before = Some(state.memory.as_ref().map_or(0, Memory::len));
        Ok(Self { arena: arena.clone(), len_before })
    }

    /// The arena that is reserved.
    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    /// Returns the arena's memory, or `None` if the arena has never had a block.
    pub fn memory(&self) -> Option<Allocation> {
        let state = self.arena.0.state.lock();
        state.memory.as_ref().map(|memory| memory.allocation().retain())
    }

    /// Notes that the capture has ended, and does nothing more for a step. For as long as
    /// `overwrites` lives, the graph's bytes stay in the arena, and a later block that shares any
    /// of them lists it in [`NewBlock::overwritten_by`](super::NewBlock::overwritten_by). So
    /// whatever can launch the graph must keep it.
    pub fn add_graph(&self, overwrites: Option<&Arc<Overwrites>>) {
        let mut state = self.arena.0.state.lock();
        if let Some(footprint) = state.footprint.take()
            && let Some(overwrites) = overwrites
        {
            state.graphs.push((Arc::downgrade(overwrites), footprint));
        }
    }

    /// Ends the reservation of a capture that has succeeded.
    pub fn keep_growth(mut self) {
        self.len_before = None;
    }

    /// Ends the capture's claim to its blocks, and marks its growth to be given back unless that is
    /// to be kept. Returns the work that has to finish first, or `None` if there is nothing to give
    /// back.
    fn end(&self) -> Option<Pending> {
        let mut state = self.arena.0.state.lock();
        state.end_of_capture = None;
        let len_before = self.len_before.filter(|_| ext::base::is_allowed())?;
        self.arena.0.free_idle_blocks(&mut state);
        let (memory, needed) = Shared::needed(&mut state)?;
        let start = needed.max(len_before);
        // SAFETY: the capture has failed, so its work has been queued or discarded by now.
        (start < memory.len()).then(|| unsafe { memory.mark_surplus(start) })
    }
}

impl Drop for ArenaCapture {
    fn drop(&mut self) {
        let work_on_surplus = self.end();
        self.arena.0.is_reserved.store(false, Ordering::Release);
        let Some(work) = work_on_surplus else { return };
        // If the arena is locked when the work has finished, its next capture releases the surplus.
        let release = scopeguard::guard(Arc::downgrade(&self.arena.0), |arena| {
            if let Some(arena) = arena.upgrade()
                && let Some(mut state) = arena.state.try_lock()
            {
                arena.release_surplus(&mut state);
            }
        });
        drop_after(work, FreedBytes::default(), release);
    }
}
