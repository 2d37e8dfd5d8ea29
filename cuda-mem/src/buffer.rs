//! Owned device memory.

use std::alloc::Layout;
use std::fmt;
use std::ops::{Deref, DerefMut};

use cuda_driver::{DeviceSlice, OwnedSlice, Pod, Stream, ext};

use crate::{Block, MemoryResource, Pending, Result, default};

/// Elements in device memory. It dereferences to a [`DeviceSlice`], which copies, fills and views.
///
/// It can be used on any stream, and dropped at any time on any thread: the memory's next owner is
/// ordered after all work that uses it. With the default resource, neither allocating nor dropping
/// blocks or calls the driver once the pool is warm.
pub struct Buffer<T>(OwnedSlice<T>);

/// A block, less its pending work, and where it goes back to.
struct Loan<R> {
    resource: R,
    address: u64,
    layout: Layout,
    token: u64,
}

impl<R: MemoryResource> ext::Owner for Loan<R> {
    #[inline]
    fn release(&mut self, pending: Pending) {
        let Self { address, layout, token, .. } = *self;
        // SAFETY: this is the block as it came, and the tracker knows all work on it.
        unsafe { self.resource.deallocate(Block { address, layout, token, pending }) };
    }
}

impl<T: Pod> Buffer<T> {
    /// Allocates `len` elements on the stream's device. Their values are arbitrary.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory), also if the size overflows.
    #[inline]
    pub fn uninit(stream: &Stream, len: usize) -> Result<Self> {
        Self::uninit_in(stream, len, default::get(stream.device())?)
    }

    /// Allocates `len` elements, and queues zeroing them on `stream`.
    ///
    /// # Errors
    ///
    /// As [`uninit`](Self::uninit).
    pub fn zeros(stream: &Stream, len: usize) -> Result<Self> {
        Self::zeros_in(stream, len, default::get(stream.device())?)
    }

    /// Allocates a copy of `values`, and blocks until `stream` has uploaded them.
    ///
    /// # Errors
    ///
    /// As [`uninit`](Self::uninit) and [`DeviceSlice::copy_from_slice`].
    pub fn from_slice(stream: &Stream, values: &[T]) -> Result<Self> {
        Self::from_slice_in(stream, values, default::get(stream.device())?)
    }

    /// As [`uninit`](Self::uninit), from `resource`.
    #[inline]
    pub fn uninit_in(stream: &Stream, len: usize, resource: impl MemoryResource) -> Result<Self> {
        ext::check()?;
        let (device, layout) = (stream.device(), ext::array_layout::<T>(len)?);
        if layout.size() == 0 {
            // SAFETY: no bytes need no memory.
            return Ok(Self(unsafe { ext::adopt(device, 0, len, Pending::default(), ()) }));
        }
        let Block { address, layout, token, pending } = resource.allocate(stream, layout)?;
        let loan = Loan { resource, address, layout, token };
        // SAFETY: a resource's block fits the layout, and is valid until the loan gives it back.
        Ok(Self(unsafe { ext::adopt(device, address, len, pending, loan) }))
    }

    /// As [`zeros`](Self::zeros), from `resource`.
    pub fn zeros_in(stream: &Stream, len: usize, resource: impl MemoryResource) -> Result<Self> {
        let mut buffer = Self::uninit_in(stream, len, resource)?;
        buffer.fill(stream, T::zeroed())?;
        Ok(buffer)
    }

    /// As [`from_slice`](Self::from_slice), from `resource`.
    pub fn from_slice_in(
        stream: &Stream,
        values: &[T],
        resource: impl MemoryResource,
    ) -> Result<Self> {
        let mut buffer = Self::uninit_in(stream, values.len(), resource)?;
        buffer.copy_from_slice(stream, values)?;
        Ok(buffer)
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = DeviceSlice<T>;
    #[inline]
    fn deref(&self) -> &DeviceSlice<T> {
        &self.0
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut DeviceSlice<T> {
        &mut self.0
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
