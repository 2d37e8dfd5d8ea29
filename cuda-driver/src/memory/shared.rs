//! Owned views of one allocation, which can be cloned and may overlap.

use std::ops::RangeBounds;

use bytemuck::Pod;
use cuda_sys::Result;

use super::owned::OwnedSlice;
use super::slice::Span;
use super::view::ViewMut;

/// An owned view of some elements of an allocation, such as the storage of a tensor. The memory
/// lives until its last view has been dropped.
///
/// Cloning, slicing and casting give further views of the same memory, and copy nothing. Views may
/// overlap, and each can be written through a shared reference:
///
/// - In a launch, pass `&view` for `*mut T` as well as for `*const T`.
/// - Wherever a `&mut DeviceSlice` is needed, use [`writable`](Self::writable).
///
/// Streams are ordered for all views as for the one buffer that they came from. The host's
/// [guards](crate::DeviceSlice::read) are checked at run time.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::{Device, OwnedSlice};
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let all = OwnedSlice::<u32>::uninit(&device, 4)?.into_shared();
/// let tail = all.slice(2..)?;
/// all.writable().fill(&stream, 1)?;
/// tail.writable().fill(&stream, 2)?;
/// assert_eq!(all.to_vec(&stream)?, [1, 1, 2, 2]);
/// # Ok::<(), cuda_driver::Error>(())
/// ```
pub struct SharedSlice<T>(OwnedSlice<T>);

impl<T: Pod> OwnedSlice<T> {
    /// Turns the slice into a view that can be cloned.
    pub fn into_shared(self) -> SharedSlice<T> {
        self.allocation.borrow().tracker().mark_shared();
        SharedSlice(self)
    }
}

impl<T: Pod> SharedSlice<T> {
    /// Returns an owned view of the elements in `range`.
    ///
    /// # Errors
    ///
    /// The same as [`DeviceSlice::slice`](crate::DeviceSlice::slice).
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.span.slice(range).map(|span| self.with_span(span))
    }

    /// Returns owned views of the elements before `mid`, and of the rest.
    ///
    /// # Errors
    ///
    /// The same as [`DeviceSlice::split_at`](crate::DeviceSlice::split_at).
    pub fn split_at(&self, mid: usize) -> Result<(Self, Self)> {
        Ok((self.slice(..mid)?, self.slice(mid..)?))
    }

    /// Returns an owned view of the same bytes as elements of type `U`.
    ///
    /// # Errors
    ///
    /// The same as [`DeviceSlice::cast`](crate::DeviceSlice::cast).
    pub fn cast<U: Pod>(&self) -> Result<SharedSlice<U>> {
        self.0.span.cast().map(|span| self.with_span(span))
    }

    /// Borrows the elements for a call that takes `&mut`, such as a fill or a copy.
    #[inline]
    pub fn writable(&self) -> ViewMut<'_, T> {
        ViewMut::new(self.0.span)
    }

    /// Returns a view of the same elements whose uses on different streams do not wait for each
    /// other. This is for memory whose parts are used separately, such as a paged KV cache. The
    /// result's clones, slices and casts are *disjoint views* too.
    ///
    /// Work on a disjoint view still keeps the memory alive. It counts as a write for the host's
    /// guards and for work on all other views, and so is ordered with those.
    ///
    /// # Safety
    ///
    /// Two operations on disjoint views of one allocation must not race. If one writes an element
    /// that the other reads or writes, they must be on one stream, or be ordered in another way, as
    /// by [`Stream::follow`](crate::Stream::follow) or an event.
    #[must_use]
    #[doc(alias = "KV cache", alias = "paged")]
    pub unsafe fn assume_disjoint(&self) -> Self {
        self.with_span(self.0.span.disjoint())
    }

    /// `span` must have been made from this view's own.
    #[inline]
    fn with_span<U>(&self, span: Span<U>) -> SharedSlice<U> {
        SharedSlice(OwnedSlice { span, allocation: self.0.allocation.clone() })
    }
}

impl<T: Pod> Clone for SharedSlice<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.with_span(self.0.span)
    }
}

crate::deref_to_slice!(SharedSlice.0);
