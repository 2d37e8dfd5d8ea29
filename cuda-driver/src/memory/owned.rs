//! Slices that keep their memory alive, and the functions with which other crates create them.

use std::alloc::Layout;
use std::any::{Any, type_name};
use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use cuda_sys::{Error, ErrorKind, Result};

use super::allocation::{Allocation, AllocationRef, Owner};
use super::driver_memory::{allocate_device, free_device};
use super::kind::MemoryKind;
use super::slice::{DeviceSlice, Span};
use crate::device::{Device, reaches};
use crate::ordering::{Access, Pending};
use crate::reclaim::with_room_for;

/// A [`DeviceSlice`] that keeps its memory alive: a module's global, memory from another library,
/// or an allocation straight from the driver.
///
/// Dropping the last handle to a module or to an allocation from the driver blocks until the work
/// that uses it has finished, and the driver may wait for other kernels too. A `cuda_mem::Buffer`
/// from the default pool does not block when dropped, and is far cheaper to allocate.
#[doc(alias = "cuMemFree")]
#[doc(alias = "cudaFree")]
pub struct OwnedSlice<T> {
    pub(crate) span: Span<T>,
    /// Keeps the allocation that `span` refers to alive.
    pub(crate) allocation: Allocation,
}

/// The owner of memory from `cuMemAlloc`.
struct DriverAllocation {
    device: Device,
    /// The address to free, which may be below the aligned address of the elements.
    base: u64,
    bytes: usize,
}

impl Owner for DriverAllocation {
    fn release(&mut self, pending: Pending) {
        // SAFETY: `allocate_device` returned this address, and no handle to the memory is left.
        unsafe { free_device(&self.device, self.base, self.bytes, pending, ()) };
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        reaches(device, &self.device)
    }
}

impl<T: Pod> OwnedSlice<T> {
    /// Allocates `len` elements directly from the driver. Their values are arbitrary. This may
    /// block while memory that was dropped earlier is freed.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] if the device has no room, or the size overflows.
    #[doc(alias = "cuMemAlloc")]
    #[doc(alias = "cudaMalloc")]
    pub fn uninit(device: &Device, len: usize) -> Result<Self> {
        let layout = array_layout::<T>(len)?;
        if layout.size() == 0 {
            // SAFETY: the elements take up no bytes, so they need no memory.
            return Ok(unsafe { adopt(device, 0, len, Pending::default(), MemoryKind::Device) });
        }
        let (base, address) =
            with_room_for(device, layout.size(), || allocate_device(device, layout))?;
        let owner = DriverAllocation { device: device.clone(), base, bytes: layout.size() };
        // SAFETY: the allocation fits `layout`, and lives until its owner frees it.
        Ok(unsafe { adopt(device, address, len, Pending::default(), owner) })
    }

    /// # Safety
    ///
    /// `allocation` must keep `len` aligned elements at `address` alive.
    #[inline]
    pub(crate) unsafe fn new(allocation: Allocation, address: u64, len: usize) -> Self {
        // SAFETY: the span is stored beside the allocation, and only ever lent out.
        let memory = unsafe { allocation.borrow().detach() };
        Self { span: Span::new(memory, address, len), allocation }
    }
}

/// Starts tracking memory that `owner` will free. The first use is ordered after the `earlier`
/// work.
///
/// # Safety
///
/// `address` must point to `len` aligned elements until `owner` releases them. They must be of the
/// kind that `owner` reports. Device memory must be on `device`, and any other memory must be
/// initialised.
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

/// Returns another handle to the elements of `memory`, which must not be lent to a scope.
pub fn retain<T: Pod>(memory: &DeviceSlice<T>) -> OwnedSlice<T> {
    // SAFETY: a slice's elements are in its allocation.
    unsafe { OwnedSlice::new(memory.span.memory.retain(), memory.address(), memory.len()) }
}

/// Returns the owner that `memory` was [adopted](adopt) with. For a part of a split allocation,
/// that is the owner of the whole.
pub fn owner<T>(memory: &OwnedSlice<T>) -> &dyn Owner {
    let own = memory.allocation.borrow().owner();
    own.split_from().map_or(own, |whole| whole.borrow().owner())
}

/// Returns `owner` as its concrete type. Panics if that type is not `O`.
pub fn downcast_owner<O: Owner>(owner: &dyn Owner) -> &O {
    (owner as &dyn Any).downcast_ref().expect("the caller adopted the memory with this type")
}

/// Creates a handle to `len` elements at `address` in `allocation`.
///
/// # Safety
///
/// `allocation` must keep that many aligned elements alive there, and no other handle may be using
/// them in a way that conflicts with this one.
pub unsafe fn slice_of<T: Pod>(allocation: Allocation, address: u64, len: usize) -> OwnedSlice<T> {
    // SAFETY: the caller promises that the allocation has those elements.
    unsafe { OwnedSlice::new(allocation, address, len) }
}

/// Returns all work on `memory` so far, or `None` if a graph or another handle could still add
/// more.
pub fn work_of_sole_handle<T>(memory: &mut OwnedSlice<T>) -> Option<Pending> {
    memory.allocation.is_unique().then(|| work_so_far(memory.allocation.borrow()))
}

/// Returns all work that has been queued on `memory` so far.
pub fn work_so_far(memory: AllocationRef) -> Pending {
    memory.tracker().conflicts(Access::Write)
}

/// Returns an allocation of `device` that has no memory, and only tracks work.
pub fn new_tracker(device: &Device) -> Allocation {
    Allocation::new(Some(device.clone()), Pending::default(), MemoryKind::Device)
}

/// Makes all later uses of `memory` follow `work`, which has been queued.
pub fn add_work(memory: AllocationRef, work: Pending) {
    memory.tracker().add(work, Access::Write);
}

/// Returns the layout of `len` elements.
///
/// # Errors
///
/// [`ErrorKind::OutOfMemory`] if its size overflows.
#[inline]
pub fn array_layout<T>(len: usize) -> Result<Layout> {
    #[cold]
    fn overflow(len: usize, name: &str) -> Error {
        let message = format!("the size of {len} elements of `{name}` overflows the address space");
        Error::new(ErrorKind::OutOfMemory, message)
    }
    Layout::array::<T>(len).map_err(|_| overflow(len, type_name::<T>()))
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
