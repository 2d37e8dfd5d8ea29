//! Splitting owned memory into parts that streams use independently.

use bytemuck::Pod;
use cuda_sys::Result;

use super::allocation::{Allocation, Owner};
use super::kind::MemoryKind;
use super::owned::OwnedSlice;
use crate::base::process;
use crate::device::Device;
use crate::ordering::{Access, Pending};

/// The owner of one part of a split allocation. It keeps the whole allocation alive, and hands the
/// part's last work to the whole when the part is dropped. The whole is used only through its
/// parts.
struct Part(Allocation);

impl Owner for Part {
    fn release(&mut self, pending: Pending) {
        self.0.borrow().tracker().inherit(pending);
    }

    fn kind(&self) -> MemoryKind {
        self.0.borrow().kind()
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        self.0.borrow().is_reachable_from(device)
    }

    fn split_from(&self) -> Option<&Allocation> {
        Some(&self.0)
    }
}

impl<T: Pod> OwnedSlice<T> {
    /// Keeps the elements before `at`, and returns the rest. Nothing is copied, and the memory is
    /// freed when both parts are gone.
    ///
    /// Each part is ordered after earlier work, but the parts are not ordered with each other, so
    /// two streams can write them at once. But in these cases the parts remain one allocation, so
    /// writes to them run one after the other:
    ///
    /// - The memory is in a `cuda_mem::Arena`.
    /// - It is shared with another process or library.
    /// - A graph, a capture or another handle also holds it.
    /// - A capture or a move has left it with uses that must fail, as when the graph that gives it
    ///   its values has not been launched yet.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`](crate::ErrorKind::InvalidArgument) if `at` is past the end.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        process::check()?;
        let (head, tail) = self.span.split_at(at)?;
        let memory = self.allocation.borrow();
        // New allocations would lose what this one records: its place in an arena, its exports, and
        // the checks that a capture or a move has left on it.
        let must_stay_whole = memory.placed().is_some()
            || memory.tracker().is_exported()
            || memory.validity().is_some_and(|validity| validity.needs_check());
        let [first, second] = if self.allocation.is_unique() && !must_stay_whole {
            // The parts of a part refer directly to the whole, so that repeated splits build no
            // chain.
            let whole = memory.owner().split_from().unwrap_or(&self.allocation).clone();
            let earlier = memory.tracker().conflicts(Access::Write);
            let part =
                |whole| Allocation::new(memory.home().cloned(), earlier.clone(), Part(whole));
            [part(whole.clone()), part(whole)]
        } else {
            memory.mark_split();
            [self.allocation.clone(), self.allocation.clone()]
        };
        // SAFETY: each allocation keeps all of the memory alive, and the two ranges do not overlap.
        unsafe {
            *self = Self::new(first, head.address, head.len);
            Ok(Self::new(second, tail.address, tail.len))
        }
    }
}
