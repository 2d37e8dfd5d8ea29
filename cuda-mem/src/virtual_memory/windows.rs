//! The physical memory of a `VirtualVec`, and the ranges of addresses at which it is mapped.
//!
//! The memory is a list of *pieces*, one for each growth. A *window* is a reservation with pieces
//! mapped in order from its start. When the vector outgrows its window, it maps all pieces into a
//! larger one. The former window has to stay mapped while queued work or a graph may use its
//! addresses, because the driver would unmap it under a running kernel.

use std::mem;
use std::sync::Arc;

use cuda_driver::Result;
use cuda_sys::ext::{Mutex, rank};

use super::mapping::{Mapping, PhysicalMemory, Reservation};
use super::source::VirtualMemory;

/// A new window is this many times as large as the memory. Addresses cost next to nothing, and each
/// move has to map every piece again.
const WINDOW_GROWTH_FACTOR: usize = 16;

/// A vector's pieces and windows. Dropping this unmaps and frees them all at once.
///
/// The driver frees a piece only when its last mapping is gone, so the pieces can be dropped first.
pub(super) struct Windows {
    /// The pieces in the order of their addresses.
    pieces: Vec<PhysicalMemory>,
    /// The window that has all pieces.
    current: Window,
    /// The former windows whose last work is not known yet, because a graph may have their address.
    former: Vec<Window>,
    /// The former windows that are in the reclaim queue, or have been. These handles only make sure
    /// that no mapping keeps the pieces allocated after the vector is gone.
    retired: Vec<RetiredWindow>,
}

struct Window {
    reservation: Reservation,
    mappings: Vec<Mapping>,
}

/// One of two handles to a former window. Dropping either handle unmaps the window.
pub(super) struct RetiredWindow(Arc<Mutex<Option<Window>, { rank::VIRTUAL_VEC }>>);

impl Drop for RetiredWindow {
    fn drop(&mut self) {
        // Unmap under the lock, so that dropping the other handle waits until that is done.
        *self.0.lock() = None;
    }
}

impl Windows {
    /// Starts with no pieces, and with `reservation` as the current window.
    pub(super) fn new(reservation: Reservation) -> Self {
        let current = Window { reservation, mappings: Vec::new() };
        Self { pieces: Vec::new(), current, former: Vec::new(), retired: Vec::new() }
    }

    pub(super) fn pieces(&self) -> &[PhysicalMemory] {
        &self.pieces
    }

    /// The addresses of the current window.
    pub(super) fn reservation(&self) -> &Reservation {
        &self.current.reservation
    }

    /// Maps `piece` at `offset`, which is where the last piece ends. If it does not fit in the
    /// current window, moves to a new window from `source`. After an error nothing has changed.
    pub(super) fn push(
        &mut self,
        source: &VirtualMemory,
        offset: usize,
        piece: PhysicalMemory,
    ) -> Result<()> {
        let end = offset + piece.size();
        if end <= self.current.reservation.size() {
            self.current.mappings.push(self.current.reservation.map(offset, &piece)?);
        } else {
            let reservation =
                source.reserve_up_to(end, end.saturating_mul(WINDOW_GROWTH_FACTOR))?;
            let mappings = reservation.map_all(0, self.pieces.iter().chain([&piece]))?;
            self.former.push(mem::replace(&mut self.current, Window { reservation, mappings }));
        }
        self.pieces.push(piece);
        Ok(())
    }

    /// Returns how many pieces it takes to have `bytes`, and their total size.
    pub(super) fn pieces_for(&self, bytes: usize) -> (usize, usize) {
        let (mut count, mut size) = (0, 0);
        while size < bytes
            && let Some(piece) = self.pieces.get(count)
        {
            count += 1;
            size += piece.size();
        }
        (count, size)
    }

    /// Unmaps and frees all but the first `count` pieces at once. No window may have been retired.
    pub(super) fn truncate(&mut self, count: usize) {
        for window in self.former.iter_mut().chain([&mut self.current]) {
            window.mappings.truncate(count);
        }
        self.pieces.truncate(count);
    }

    pub(super) fn has_former(&self) -> bool {
        !self.former.is_empty()
    }

    /// Hands over the former windows. The caller must keep the result until all work that uses them
    /// has finished.
    pub(super) fn retire_former(&mut self) -> Vec<RetiredWindow> {
        let mut handles = Vec::new();
        for window in self.former.drain(..) {
            let shared = Arc::new(Mutex::new(Some(window)));
            self.retired.push(RetiredWindow(shared.clone()));
            handles.push(RetiredWindow(shared));
        }
        handles
    }
}
