//! Splitting owned memory into parts that streams use independently.

use std::any::Any;

use super::{Allocation, OwnedSlice, Owner};
use crate::ordering::Access;
use crate::{Device, MemoryKind, Pending, Pod, Result, process};

/// Owns a part by keeping the whole alive. The whole is used through its parts alone.
struct Part(Allocation);

/// Asks for the whole that an allocation is a part of.
struct Whole(Option<Allocation>);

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

    fn answer(&self, question: &mut dyn Any) {
        match question.downcast_mut() {
            Some(Whole(whole)) => *whole = Some(self.0.clone()),
            None => self.0.borrow().owner().answer(question),
        }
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
            let mut whole = Whole(None);
            memory.owner().answer(&mut whole);
            let whole = whole.0.unwrap_or_else(|| self.allocation.clone());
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
