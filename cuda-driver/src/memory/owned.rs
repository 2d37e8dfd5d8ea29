//! Handles that keep their memory alive, and plain device allocations.

use std::alloc::Layout;
use std::any::{Any, type_name};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, mem};

use cuda_sys::driver as sys;

use super::slice::Span;
use super::{Allocation, DeviceSlice, Owner, Place};
use crate::{Device, Error, ErrorKind, Pending, Pod, Result};

/// A [`DeviceSlice`] that keeps its memory alive: a module's global, memory from another library,
/// or an allocation straight from the driver.
///
/// Dropping the last handle to such memory blocks until the work that uses it has finished.
/// `cuda_mem::Buffer` never blocks, and is far cheaper to allocate.
pub struct OwnedSlice<T> {
    span: Span<T>,
    _keep_alive: Allocation,
}

impl<T: Pod> OwnedSlice<T> {
    /// Allocates `len` elements from the driver. Their values are arbitrary.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`], also if the size overflows.
    #[doc(alias = "cuMemAlloc", alias = "cuMemFree")]
    pub fn uninit(device: &Device, len: usize) -> Result<Self> {
        struct Plain(Device, u64);
        impl Owner for Plain {
            fn release(&mut self, pending: Pending) {
                // SAFETY: this is the address that the driver gave, and nothing else uses it.
                unsafe { free_device(&self.0, self.1, &pending) };
            }
        }

        let (layout, none) = (array_layout::<T>(len)?, Pending::default());
        if layout.size() == 0 {
            // SAFETY: no bytes need no memory.
            return Ok(unsafe { adopt(device, 0, len, none, ()) });
        }
        let (base, address) = allocate_device(device, layout)?;
        // SAFETY: the allocation fits `layout`, and lives until `Plain` frees it.
        Ok(unsafe { adopt(device, address, len, none, Plain(device.clone(), base)) })
    }

    /// Uses another library's device memory, and drops `owner` once it is no longer used.
    ///
    /// # Safety
    ///
    /// While `owner` lives, `address` must point to `len` aligned elements in the device's primary
    /// context. The caller orders any other use of them with ours.
    pub unsafe fn from_raw(
        device: &Device,
        address: u64,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Self {
        struct Foreign<O>(Option<O>);
        impl<O: Any + Send + Sync> Owner for Foreign<O> {
            fn release(&mut self, pending: Pending) {
                if pending.wait().is_err() {
                    mem::forget(self.0.take());
                }
            }
        }
        // SAFETY: the caller vouches for the memory while `owner` lives.
        unsafe { adopt(device, address, len, Pending::default(), Foreign(Some(owner))) }
    }

    /// # Safety
    ///
    /// `allocation` must keep `len` aligned elements at `address` alive.
    #[inline]
    pub(crate) unsafe fn new(allocation: Allocation, address: u64, len: usize) -> Self {
        // SAFETY: the span is stored beside the allocation, and only ever lent out.
        let memory = unsafe { allocation.borrow().detach() };
        Self { span: Span { memory, address, len, element: PhantomData }, _keep_alive: allocation }
    }
}

/// Tracks device memory that `earlier` work may still touch.
///
/// # Safety
///
/// `address` must point to `len` aligned elements on `device` until `owner` releases them.
#[inline]
pub unsafe fn adopt<T: Pod>(
    device: &Device,
    address: u64,
    len: usize,
    earlier: Pending,
    owner: impl Owner,
) -> OwnedSlice<T> {
    let allocation = Allocation::new(Place::Device(device.clone()), earlier, owner);
    // SAFETY: the allocation holds `owner`.
    unsafe { OwnedSlice::new(allocation, address, len) }
}

/// The layout of `len` elements, or [`ErrorKind::OutOfMemory`] if its size overflows.
#[inline]
pub fn array_layout<T>(len: usize) -> Result<Layout> {
    #[cold]
    fn overflow(len: usize, name: &str) -> Error {
        Error::new(ErrorKind::OutOfMemory, format!("{len} elements of `{name}` exceed any memory"))
    }
    Layout::array::<T>(len).map_err(|_| overflow(len, type_name::<T>()))
}

/// What the driver aligns every allocation to.
pub(super) const DRIVER_ALIGNMENT: usize = 256;

/// Allocates from the driver. Returns the address to free, and the aligned one to use.
pub fn allocate_device(device: &Device, layout: Layout) -> Result<(u64, u64)> {
    let size = layout.size().max(1) + layout.align().saturating_sub(DRIVER_ALIGNMENT);
    let mut base = 0;
    // SAFETY: the pointer is valid for a write.
    let allocate = || unsafe { sys::cuMemAlloc_v2(&mut base, size) };
    device
        .enter(allocate)
        .map_err(|error| error.context(format!("allocating {size} bytes on {device:?}")))?;
    Ok((base, base.next_multiple_of(layout.align() as u64)))
}

/// Blocks until `pending` has finished, then frees. Leaks if there is no telling.
///
/// # Safety
///
/// `base` must come from [`allocate_device`], and only `pending` may still use it.
pub unsafe fn free_device(device: &Device, base: u64, pending: &Pending) {
    // SAFETY: the caller owns the allocation, and its last use has finished by then.
    device.free_after(pending, || unsafe { sys::cuMemFree_v2(base) });
}

impl<T: Pod> Deref for OwnedSlice<T> {
    type Target = DeviceSlice<T>;
    #[inline]
    fn deref(&self) -> &DeviceSlice<T> {
        self.span.as_slice()
    }
}

impl<T: Pod> DerefMut for OwnedSlice<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut DeviceSlice<T> {
        self.span.as_slice_mut()
    }
}

impl<T: Pod> fmt::Debug for OwnedSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
