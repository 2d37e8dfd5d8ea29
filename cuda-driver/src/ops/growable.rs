//! The storage of a buffer or a vector, whose length can change.
//!
//! Appending elements queues the work that gives them their values. During a capture that work may
//! never run, because the capture can be discarded, and the new elements would then be left without
//! values. So such growth is *tentative*: we remember the earlier length together with the status
//! of the capture's work. Once the work has been queued, the growth is final. If the work is
//! discarded, the earlier length applies again.
//!
//! The capture does not tell us when its status changes. Each access checks the statuses instead.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::Result;

use crate::base::capture_error;
use crate::memory::{DeviceSlice, OwnedSlice, Span, ViewMut, WorkStatus};
use crate::stream::Stream;

/// The elements of a buffer or a vector. If the work that initialises new elements is captured and
/// then discarded, the growth is undone, so that no element is left without a value.
pub struct Growable<T> {
    elements: OwnedSlice<T>,
    /// The appends whose work is not known to have been queued, the oldest first.
    #[allow(clippy::box_collection, reason = "it keeps every buffer small")]
    tentative: Option<Box<Vec<Growth<T>>>>,
}

/// One append during a capture.
struct Growth<T> {
    /// Says whether the capture's work has been queued or discarded.
    status: Arc<WorkStatus>,
    /// The elements as they were before the append.
    before: Span<T>,
}

impl<T: Pod> Growable<T> {
    /// Takes ownership of `elements`.
    #[inline]
    pub fn new(elements: OwnedSlice<T>) -> Self {
        Self { elements, tentative: None }
    }

    /// The handle to the allocation. Its length may include growth that has been discarded.
    pub fn handle(&self) -> &OwnedSlice<T> {
        &self.elements
    }

    /// The handle to the allocation, with its length brought up to date.
    pub fn handle_mut(&mut self) -> &mut OwnedSlice<T> {
        self.apply_statuses();
        &mut self.elements
    }

    /// Makes `self` refer to the `len` elements at `address`, which are in the same allocation.
    /// Tentative growth that lies wholly beyond the new length is forgotten.
    ///
    /// # Safety
    ///
    /// `address` must point to `len` aligned elements for as long as the allocation lives, or until
    /// the next call of this method. No other handle may refer to any of those elements.
    pub unsafe fn set_extent(&mut self, address: u64, len: usize) {
        self.apply_statuses();
        self.elements.span.address = address;
        self.elements.span.len = len;
        let Some(growths) = &mut self.tentative else { return };
        let validity = self.elements.allocation.borrow().validity_or_new();
        for cut_off in growths.extract_if(.., |growth| growth.before.len >= len) {
            validity.change(|state| state.forget_growth(cut_off.status.capture));
        }
        for growth in growths.iter_mut() {
            growth.before.address = address;
        }
    }

    /// Adds `count` elements, and calls `initialise` to queue the work on `stream` that gives them
    /// their values. If that fails, the length stays as it was.
    ///
    /// # Safety
    ///
    /// The conditions of [`set_extent`](Self::set_extent) must hold for the present address and the
    /// new length.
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
        if let Err(error) = initialised {
            self.elements.span = before;
            return Err(error);
        }
        if let Some(status) = status {
            self.tentative.get_or_insert_default().push(Growth { status, before });
        }
        Ok(())
    }

    /// Splits as [`OwnedSlice::split_off`] does. Also fails while any growth is tentative.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        self.final_handle("split")?.split_off(at).map(Self::new)
    }

    /// The handle to the allocation, unless any growth is tentative. `action` goes into the error,
    /// as in `"split"`.
    pub fn final_handle(&mut self, action: &str) -> Result<&mut OwnedSlice<T>> {
        self.apply_statuses();
        if self.tentative.is_some() {
            return Err(capture_error(format!(
                "a buffer that has grown in a step or a capture cannot be {action} until that work \
                 has been launched"
            )));
        }
        Ok(&mut self.elements)
    }

    /// Replaces the memory with `moved`, which holds a copy of the elements. Graphs and bindings
    /// that refer to the old memory fail after this call.
    pub fn move_to(&mut self, moved: Self) {
        let old = &self.elements.allocation;
        if !old.is_unique() || old.borrow().placed().is_some() {
            old.borrow().mark_moved();
        }
        *self = moved;
    }

    /// The elements as they were before the first discarded growth, if any has been discarded.
    #[cold]
    fn before_discarded_growth(&self) -> Option<&Span<T>> {
        let growths = self.tentative.as_ref()?;
        growths.iter().find(|growth| growth.status.is_discarded()).map(|growth| &growth.before)
    }

    /// Undoes the first discarded growth and all growth after it, and makes the growth whose work
    /// has been queued final.
    #[inline(never)]
    fn apply_statuses(&mut self) {
        let Some(growths) = &mut self.tentative else { return };
        if let Some(first) = growths.iter().position(|growth| growth.status.is_discarded()) {
            self.elements.span = growths[first].before;
            growths.truncate(first);
        }
        growths.retain(|growth| !growth.status.is_queued());
        self.tentative.take_if(|growths| growths.is_empty());
    }
}

impl<T: Pod> Deref for Growable<T> {
    type Target = DeviceSlice<T>;
    #[inline]
    fn deref(&self) -> &DeviceSlice<T> {
        if self.tentative.is_some()
            && let Some(span) = self.before_discarded_growth()
        {
            return span.as_slice();
        }
        &self.elements
    }
}

impl<T: Pod> DerefMut for Growable<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut DeviceSlice<T> {
        if self.tentative.is_some() { self.handle_mut() } else { &mut self.elements }
    }
}
