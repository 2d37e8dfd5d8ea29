//! Handles that keep their memory alive, and plain device allocations.

use std::alloc::Layout;
use std::any::{Any, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use cuda_sys::driver as sys;
use cuda_sys::{Error, ErrorKind, Result};

use super::allocation::{Allocation, Owner};
use super::kind::MemoryKind;
use super::slice::{DeviceSlice, Span};
use crate::device::{Device, reaches};
use crate::ordering::{Access, Pending};
use crate::reclaim::{self, FreedBytes};

/// A [`DeviceSlice`] that keeps its memory alive: a module's global, memory from another library,
/// or an allocation straight from the driver.
///
/// Dropping the last handle to a module or to such an allocation blocks until the work that uses it
/// has finished, and the driver may wait for other kernels too. A `cuda_mem::Buffer` from the
/// default pool does not block, and is far cheaper to allocate.
#[doc(alias = "cuMemFree")]
pub struct OwnedSlice<T> {
    pub(crate) span: Span<T>,
    /// What `span` refers to.
    pub(crate) allocation: Allocation,
}

impl<T: Pod> OwnedSlice<T> {
    /// Allocates `len` elements from the driver. Their values are arbitrary.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`], also if the size overflows.
    #[doc(alias = "cuMemAlloc")]
    pub fn uninit(device: &Device, len: usize) -> Result<Self> {
        struct Plain {
            device: Device,
            base: u64,
            bytes: usize,
        }
        impl Owner for Plain {
            fn release(&mut self, pending: Pending) {
                // SAFETY: this is the address that the driver gave, and nothing else uses it.
                unsafe { free_device(&self.device, self.base, self.bytes, pending) };
            }

            fn is_reachable_from(&self, device: &Device) -> bool {
                reaches(device, &self.device)
            }
        }

        let (layout, none) = (array_layout::<T>(len)?, Pending::default());
        if layout.size() == 0 {
            // SAFETY: no bytes need no memory.
            return Ok(unsafe { adopt(device, 0, len, none, MemoryKind::Device) });
        }
        let (base, address) = allocate_device(device, layout)?;
        let owner = Plain { device: device.clone(), base, bytes: layout.size() };
        // SAFETY: the allocation fits `layout`, and lives until its owner frees it.
        Ok(unsafe { adopt(device, address, len, none, owner) })
    }

    /// # Safety
    ///
    /// `allocation` must keep `len` aligned elements at `address` alive.
    #[inline]
    pub(crate) unsafe fn new(allocation: Allocation, address: u64, len: usize) -> Self {
        // SAFETY: the span is stored beside the allocation, and only ever lent out.
        let memory = unsafe { allocation.borrow().detach() };
        Self { span: Span { memory, address, len, element: PhantomData }, allocation }
    }
}

/// Tracks memory that `earlier` work may still touch.
///
/// # Safety
///
/// `address` must point to `len` aligned elements until `owner` releases them. They must be what
/// `owner` says: on `device` if they are device memory, and otherwise initialised.
#[inline]
pub unsafe fn adopt<T: Pod>(
    device: &Device,
    address: u64,
    len: usize,
    earlier: Pending,
    owner: impl Owner,
) -> OwnedSlice<T> {
    let home = (owner.kind() == MemoryKind::Device).then(|| device.clone());
    let allocation = Allocation::new(home, earlier, owner);
    // SAFETY: the allocation holds `owner`.
    unsafe { OwnedSlice::new(allocation, address, len) }
}

/// Another handle to the elements of `memory`, for the library to read them through.
pub fn retain<T: Pod>(memory: &DeviceSlice<T>) -> OwnedSlice<T> {
    // SAFETY: a slice's elements are in its allocation.
    unsafe { OwnedSlice::new(memory.span.memory.retain(), memory.address(), memory.len()) }
}

/// The owner that `memory`, or the allocation that it was split from, was [adopted](adopt) with.
pub fn owner<T>(memory: &OwnedSlice<T>) -> &dyn Owner {
    let own = memory.allocation.borrow().owner();
    own.split_from().map_or(own, |whole| whole.borrow().owner())
}

/// `owner` as the type that it was made with. Panics if that is not `O`.
pub fn downcast_owner<O: Owner>(owner: &dyn Owner) -> &O {
    (owner as &dyn Any).downcast_ref().expect("the caller adopted the memory with this type")
}

/// A handle to `len` elements at `address` in `allocation`.
///
/// # Safety
///
/// `allocation` must keep that many aligned elements alive there, and no other handle may be using
/// them in a way that conflicts with this one.
pub unsafe fn slice_of<T: Pod>(allocation: Allocation, address: u64, len: usize) -> OwnedSlice<T> {
    // SAFETY: the caller promises that the allocation has those elements.
    unsafe { OwnedSlice::new(allocation, address, len) }
}

/// All work on `memory` so far. None if a graph or another handle can add to that.
pub fn work_of_sole_handle<T>(memory: &mut OwnedSlice<T>) -> Option<Pending> {
    let allocation = &memory.allocation;
    allocation.is_unique().then(|| allocation.borrow().tracker().conflicts(Access::Write))
}

/// The layout of `len` elements.
///
/// # Errors
///
/// [`ErrorKind::OutOfMemory`] if its size overflows.
#[inline]
pub fn array_layout<T>(len: usize) -> Result<Layout> {
    #[cold]
    fn overflow(len: usize, name: &str) -> Error {
        Error::new(ErrorKind::OutOfMemory, format!("{len} elements of `{name}` exceed any memory"))
    }
    Layout::array::<T>(len).map_err(|_| overflow(len, type_name::<T>()))
}

/// What the driver aligns every allocation to.
const DRIVER_ALIGNMENT: usize = 256;

/// Allocates from the driver. Returns the address to free, and the aligned one to use.
///
/// # Errors
///
/// [`ErrorKind::OutOfMemory`].
pub fn allocate_device(device: &Device, layout: Layout) -> Result<(u64, u64)> {
    reclaim::before_allocating();
    // SAFETY: the pointer is valid for a write.
    allocate_aligned(device, layout, |base, size| unsafe { sys::cuMemAlloc_v2(base, size) })
}

/// As [`allocate_device`], for managed memory. It is freed in the same way.
///
/// # Errors
///
/// As `allocate_device`.
pub fn allocate_managed(device: &Device, layout: Layout) -> Result<(u64, u64)> {
    reclaim::before_allocating();
    let flags = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0;
    // SAFETY: the pointer is valid for a write.
    allocate_aligned(device, layout, |base, size| unsafe {
        sys::cuMemAllocManaged(base, size, flags)
    })
}

/// Has `allocate`, a call of the driver's, write the address of enough bytes to fit `layout`.
/// Returns that, and the aligned address to use.
///
/// # Errors
///
/// That of `allocate`.
pub fn allocate_aligned(
    device: &Device,
    layout: Layout,
    allocate: impl FnOnce(&mut u64, usize) -> Result<()>,
) -> Result<(u64, u64)> {
    let size = layout.size().max(1) + layout.align().saturating_sub(DRIVER_ALIGNMENT);
    let mut base = 0;
    device
        .enter(|| allocate(&mut base, size))
        .map_err(|error| error.context(format!("allocating {size} bytes for {device:?}")))?;
    Ok((base, base.next_multiple_of(layout.align() as u64)))
}

/// Blocks until `pending` has finished, then frees. Leaks if there is no telling.
///
/// # Safety
///
/// `base` must be what [`allocate_device`] or the like gave to free, and only `pending` may still
/// use it.
pub unsafe fn free_device(device: &Device, base: u64, bytes: usize, pending: Pending) {
    let held = FreedBytes::new(Some(device), bytes);
    // SAFETY: the caller owns the allocation, and its last use has finished by then.
    reclaim::free_after(device, pending, held, move || unsafe { sys::cuMemFree_v2(base) });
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
