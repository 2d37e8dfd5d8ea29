//! Splitting owned memory into parts that streams use independently.

use bytemuck::Pod;
use cuda_sys::Result;

use super::allocation::{Allocation, Owner};
use super::kind::MemoryKind;
use super::owned::OwnedSlice;
use crate::base::process;
use crate::device::Device;
use crate::ordering::{Access, Pending};

/// Owns a part by keeping the whole alive. The whole is used through its parts alone.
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
    /// The parts are ordered after earlier work, but not with each other, so two streams can write
    /// them at once. If a graph, an arena or another handle refers to the memory too, they stay one
    /// allocation, whose writes take turns.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`](crate::ErrorKind::InvalidArgument) if `at` is past the end.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        process::check()?;
        let (head, tail) = self.span.split_at(at)?;
        let memory = self.allocation.borrow();
        let is_shared = memory.placed().is_some()
            || memory.tracker().is_exported()
            || memory.validity().is_some_and(|validity| validity.may_refuse());
        let [first, second] = if self.allocation.is_unique() && !is_shared {
            // Parts of a part refer to the same whole, so that no chain grows.
            let whole = memory.owner().split_from().unwrap_or(&self.allocation).clone();
            let earlier = memory.tracker().conflicts(Access::Write);
            [whole.clone(), whole]
                .map(|whole| Allocation::new(memory.home().cloned(), earlier.clone(), Part(whole)))
        } else {
            memory.mark_split();
            [self.allocation.clone(), self.allocation.clone()]
        };
        // SAFETY: both keep all of the memory alive, and the ranges are apart.
        unsafe {
            *self = Self::new(first, head.address, head.len);
            Ok(Self::new(second, tail.address, tail.len))
        }
    }
}
