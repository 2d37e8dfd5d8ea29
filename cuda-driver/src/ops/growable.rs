//! Owned elements whose number can change, also in a capture whose work may never run.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::Result;

use crate::base::capture_error;
use crate::memory::{DeviceSlice, OwnedSlice, Span, ViewMut, WorkStatus};
use crate::stream::Stream;

/// The elements of a buffer or a vector. Growth whose work is captured is undone if that work is
/// discarded, so that no element is left without a value.
pub struct Growable<T> {
    elements: OwnedSlice<T>,
    /// The growth whose work is not known to have been queued, the oldest first.
    #[allow(clippy::box_collection, reason = "it keeps every buffer small")]
    tentative: Option<Box<Vec<Growth<T>>>>,
}

struct Growth<T> {
    status: Arc<WorkStatus>,
    /// The elements without it.
    before: Span<T>,
}

impl<T: Pod> Growable<T> {
    /// Takes over `elements`.
    #[inline]
    pub fn new(elements: OwnedSlice<T>) -> Self {
        Self { elements, tentative: None }
    }

    /// The handle to its allocation, whose length may be out of date.
    pub fn handle(&self) -> &OwnedSlice<T> {
        &self.elements
    }

    /// The handle to its allocation.
    pub fn handle_mut(&mut self) -> &mut OwnedSlice<T> {
        self.apply_statuses();
        &mut self.elements
    }

    /// Makes it stand for other elements of the same allocation.
    ///
    /// # Safety
    ///
    /// `address` must point to `len` aligned elements for as long as the allocation lives, or until
    /// the next call. No other handle may stand for any of them.
    pub unsafe fn set_extent(&mut self, address: u64, len: usize) {
        self.apply_statuses();
        (self.elements.span.address, self.elements.span.len) = (address, len);
        let Some(all) = &mut self.tentative else { return };
        let validity = self.elements.allocation.borrow().validity_or_new();
        for cut_off in all.extract_if(.., |growth| growth.before.len >= len) {
            validity.change(|state| state.forget_growth(cut_off.status.capture));
        }
        all.iter_mut().for_each(|growth| growth.before.address = address);
    }

    /// Adds `count` elements, whose values `initialise` queues on `stream`. If that fails, the
    /// length stays as it was.
    ///
    /// # Safety
    ///
    /// As [`set_extent`](Self::set_extent), for its address and that many more elements.
    pub unsafe fn append(
        &mut self,
        stream: &Stream,
        count: usize,
        initialise: impl FnOnce(ViewMut<T>) -> Result<()>,
    ) -> Result<()> {
        let before = self.handle_mut().span;
        let status = match stream.recorder() {
            Some(recorder) if count > 0 => recorder.note_growth(stream, before.memory)?,
            _ => None,
        };

        self.elements.span.len = before.len.saturating_add(count);
        let initialised = self.elements.slice_mut(before.len..).and_then(initialise);
        initialised.inspect_err(|_| self.elements.span = before)?;
        if let Some(status) = status {
            self.tentative.get_or_insert_default().push(Growth { status, before });
        }
        Ok(())
    }

    /// As [`OwnedSlice::split_off`].
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        self.apply_statuses();
        if self.tentative.is_some() {
            let message = "a buffer that has grown in a step or a capture cannot be split until \
                           that work has been launched";
            return Err(capture_error(message));
        }
        self.elements.split_off(at).map(Self::new)
    }

    /// Replaces its memory with `moved`, which has a copy of the elements. Graphs and bindings that
    /// refer to the old memory fail from now on.
    pub fn move_to(&mut self, moved: Self) {
        let old = &self.elements.allocation;
        if !old.is_unique() || old.borrow().placed().is_some() {
            old.borrow().mark_moved();
        }
        *self = moved;
    }

    /// The elements before the first growth that has been discarded.
    #[cold]
    fn undone(&self) -> Option<&Span<T>> {
        let mut all = self.tentative.iter().flat_map(|all| all.iter());
        all.find(|growth| growth.status.is_discarded()).map(|growth| &growth.before)
    }

    #[inline(never)]
    fn apply_statuses(&mut self) {
        let Some(all) = &mut self.tentative else { return };
        if let Some(first) = all.iter().position(|growth| growth.status.is_discarded()) {
            self.elements.span = all[first].before;
            all.truncate(first);
        }
        all.retain(|growth| !growth.status.is_queued());
        self.tentative.take_if(|all| all.is_empty());
    }
}

impl<T: Pod> Deref for Growable<T> {
    type Target = DeviceSlice<T>;
    #[inline]
    fn deref(&self) -> &DeviceSlice<T> {
        let undone = self.tentative.as_ref().and_then(|_| self.undone());
        undone.map_or(&self.elements, Span::as_slice)
    }
}

impl<T: Pod> DerefMut for Growable<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut DeviceSlice<T> {
        if self.tentative.is_some() { self.handle_mut() } else { &mut self.elements }
    }
}
