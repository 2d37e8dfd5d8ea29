//! A buffer of page-locked host memory that is allocated directly, without a memory resource.

use std::ptr;

use bytemuck::Pod;
use cuda_sys::Result;

use super::kind::MemoryKind;
use super::owned::{OwnedSlice, adopt, array_layout};
use super::page_locked::PageLocked;
use super::shared::SharedSlice;
use crate::device::Device;
use crate::ordering::Pending;
use crate::reclaim;

/// Page-locked host memory. Every device can copy to and from it without blocking the host. The
/// host accesses it through [`read`](crate::DeviceSlice::read) and
/// [`write`](crate::DeviceSlice::write).
///
/// Allocating a buffer is slow, and dropping one blocks until the work that uses it has finished.
/// So keep a buffer and reuse it, or take buffers from a pool of pinned memory.
#[doc(alias = "cuMemHostAlloc", alias = "cuMemFreeHost")]
#[doc(alias = "cudaHostAlloc", alias = "cudaMallocHost")]
#[doc(alias = "cudaFreeHost")]
pub struct PinnedBuffer<T>(OwnedSlice<T>);

impl<T: Pod> PinnedBuffer<T> {
    /// Allocates `len` zeroed elements.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the memory cannot be allocated or locked,
    /// or the size overflows.
    pub fn zeros(device: &Device, len: usize) -> Result<Self> {
        // SAFETY: `first` is valid for `len` elements, and zero bytes are a valid value of a `Pod`.
        unsafe {
            Self::new(device, len, |first, is_zeroed| {
                if !is_zeroed {
                    first.write_bytes(0, len);
                }
            })
        }
    }

    /// Allocates a copy of `values`.
    ///
    /// # Errors
    ///
    /// The same as [`zeros`](Self::zeros).
    pub fn from_slice(device: &Device, values: &[T]) -> Result<Self> {
        let len = values.len();
        // SAFETY: `first` is valid for `len` elements, and is new memory.
        unsafe {
            Self::new(device, len, |first, _| first.copy_from_nonoverlapping(values.as_ptr(), len))
        }
    }

    /// Turns the buffer into a view that can be cloned.
    pub fn into_shared(self) -> SharedSlice<T> {
        self.0.into_shared()
    }

    /// Allocates `len` elements, and calls `initialise` with a pointer to the first and with
    /// whether the memory is all zeros.
    ///
    /// # Safety
    ///
    /// `initialise` must write all `len` elements, unless it is told that they are zeros.
    unsafe fn new(
        device: &Device,
        len: usize,
        initialise: impl FnOnce(*mut T, bool),
    ) -> Result<Self> {
        let layout = array_layout::<T>(len)?;
        if layout.size() == 0 {
            // SAFETY: the elements take up no bytes, so they need no memory.
            let empty = unsafe { adopt(device, 0, len, Pending::default(), MemoryKind::Pinned) };
            return Ok(Self(empty));
        }
        reclaim::before_allocating();
        let memory = PageLocked::cached(device, layout)?;
        initialise(ptr::with_exposed_provenance_mut(memory.address() as usize), memory.is_zeroed());
        // SAFETY: the memory fits the layout, and is initialised.
        Ok(Self(unsafe { adopt(device, memory.address(), len, Pending::default(), memory) }))
    }
}

crate::deref_to_slice!(PinnedBuffer.0);
