//! Page-locked host memory with no resource behind it.

use std::ptr;

use bytemuck::Pod;
use cuda_sys::Result;

use super::kind::MemoryKind;
use super::owned::{OwnedSlice, adopt, array_layout};
use super::page_locked::PageLocked;
use crate::device::Device;
use crate::ordering::Pending;
use crate::reclaim;

/// Page-locked host memory, which every device can copy to and from while the host goes on. The
/// host reaches it through [`read`](crate::DeviceSlice::read) and
/// [`write`](crate::DeviceSlice::write).
///
/// Allocating is slow, and dropping blocks until the work that uses it has finished, so keep one
/// and reuse it, or take buffers from a pool of pinned memory.
#[doc(alias = "cuMemHostAlloc", alias = "cuMemFreeHost")]
pub struct PinnedBuffer<T>(OwnedSlice<T>);

impl<T: Pod> PinnedBuffer<T> {
    /// Allocates `len` zeroed elements.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory), also if the size overflows.
    pub fn zeros(device: &Device, len: usize) -> Result<Self> {
        // SAFETY: `first` is valid for `len` elements, and zeros are a `Pod`.
        unsafe {
            Self::new(device, len, |first, is_zeroed| {
                first.write_bytes(0, if is_zeroed { 0 } else { len });
            })
        }
    }

    /// Allocates a copy of `values`.
    ///
    /// # Errors
    ///
    /// As [`zeros`](Self::zeros).
    pub fn from_slice(device: &Device, values: &[T]) -> Result<Self> {
        let len = values.len();
        // SAFETY: `first` is valid for `len` elements, and is new memory.
        unsafe {
            Self::new(device, len, |first, _| first.copy_from_nonoverlapping(values.as_ptr(), len))
        }
    }

    /// # Safety
    ///
    /// `initialise` must write all `len` elements, unless it is told that they are zeros.
    unsafe fn new(
        device: &Device,
        len: usize,
        initialise: impl FnOnce(*mut T, bool),
    ) -> Result<Self> {
        let (layout, none) = (array_layout::<T>(len)?, Pending::default());
        if layout.size() == 0 {
            // SAFETY: no bytes need no memory.
            return Ok(Self(unsafe { adopt(device, 0, len, none, MemoryKind::Pinned) }));
        }
        reclaim::before_allocating();
        let memory = PageLocked::cached(device, layout)?;
        initialise(ptr::with_exposed_provenance_mut(memory.address() as usize), memory.is_zeroed());
        // SAFETY: the memory fits the layout, and is initialised.
        Ok(Self(unsafe { adopt(device, memory.address(), len, none, memory) }))
    }
}

crate::deref_to_slice!(PinnedBuffer.0);
