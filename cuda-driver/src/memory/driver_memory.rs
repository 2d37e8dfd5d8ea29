//! Allocating and freeing memory directly with the driver. Nothing here is tracked.

use std::alloc::Layout;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use crate::device::Device;
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};

/// The alignment of every allocation that the driver makes.
const DRIVER_ALIGNMENT: usize = 256;

/// Allocates device memory for `layout`. Returns the address to free, and then the aligned address
/// to use. May block while earlier frees are carried out.
///
/// # Errors
///
/// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device has no room.
pub fn allocate_device(device: &Device, layout: Layout) -> Result<(u64, u64)> {
    reclaim::before_allocating();
    // SAFETY: the pointer is valid for a write.
    allocate_aligned(device, layout, |base, size| unsafe { sys::cuMemAlloc_v2(base, size) })
}

/// As [`allocate_device`], for managed memory. [`free_device`] frees this memory too.
///
/// # Errors
///
/// The same as `allocate_device`.
pub fn allocate_managed(device: &Device, layout: Layout) -> Result<(u64, u64)> {
    reclaim::before_allocating();
    let flags = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0;
    // SAFETY: the pointer is valid for a write.
    allocate_aligned(device, layout, |base, size| unsafe {
        sys::cuMemAllocManaged(base, size, flags)
    })
}

/// Allocates enough bytes to fit `layout` at its alignment. `allocate` makes the driver call: it is
/// given a place for the address, and the size. Returns the address to free, and then the aligned
/// address to use.
///
/// # Errors
///
/// The error of `allocate`.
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

/// Blocks until `pending` has finished, and then frees the memory at `base`. Where blocking is not
/// safe, the free is queued instead. If the wait fails, the memory leaks. `receipt` is dropped once
/// the memory has been freed.
///
/// # Safety
///
/// `base` must be the address to free that one of the functions above returned, and no work but
/// `pending` may still use the memory.
pub unsafe fn free_device(
    device: &Device,
    base: u64,
    bytes: usize,
    pending: Pending,
    receipt: impl Send + 'static,
) {
    reclaim::free_after(device, pending, FreedBytes::new(Some(device), bytes), move || {
        let _kept_until_freed = &receipt;
        // SAFETY: the caller owns the allocation, and its last use has finished when this runs.
        unsafe { sys::cuMemFree_v2(base) }
    });
}
