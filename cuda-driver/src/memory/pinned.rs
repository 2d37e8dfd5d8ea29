//! Page-locked host memory, and the guards through which the host reaches it.

use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::{fmt, ptr};

use cuda_sys::driver as sys;

use super::owned::DRIVER_ALIGNMENT;
use super::{Allocation, DeviceSlice, OwnedSlice, Owner, Place, array_layout};
use crate::ordering::{Access, Tracker};
use crate::raw::Handle;
use crate::{Device, Pending, Pod, Result, process};

/// Page-locked host memory, which every device can copy to and from while the host goes on.
///
/// Allocating is slow, and dropping blocks until the work that uses it has finished, so keep one
/// and reuse it.
#[doc(alias = "cuMemHostAlloc", alias = "cuMemFreeHost")]
pub struct PinnedBuffer<T>(OwnedSlice<T>);

struct Pinned(Device, Handle<*mut c_void>);

impl Owner for Pinned {
    fn release(&mut self, pending: Pending) {
        // SAFETY: the allocation is ours, and its last use has finished by then.
        self.0.free_after(&pending, || unsafe { sys::cuMemFreeHost(self.1.get()) });
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// Allocates `len` zeroed elements.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory), also if the size overflows.
    pub fn zeros(device: &Device, len: usize) -> Result<Self> {
        // SAFETY: `first` is valid for `len` elements, and zeros are a `Pod`.
        unsafe { Self::new(device, len, |first| first.write_bytes(0, len)) }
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
            Self::new(device, len, |first| first.copy_from_nonoverlapping(values.as_ptr(), len))
        }
    }

    /// # Safety
    ///
    /// `initialise` must write all `len` elements.
    unsafe fn new(device: &Device, len: usize, initialise: impl FnOnce(*mut T)) -> Result<Self> {
        let (layout, none) = (array_layout::<T>(len)?, Pending::default());
        let (allocation, address) = if layout.size() == 0 {
            (Allocation::new(Place::Host, none, ()), layout.align())
        } else {
            let size = layout.size() + layout.align().saturating_sub(DRIVER_ALIGNMENT);
            let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
            let mut base = ptr::null_mut();
            // SAFETY: the pointer is valid for a write.
            let allocate = || unsafe { sys::cuMemHostAlloc(&mut base, size, flags) };
            device
                .enter(allocate)
                .map_err(|error| error.context(format!("pinning {size} bytes")))?;
            let owner = Pinned(device.clone(), Handle::new(base));
            let address = base.expose_provenance().next_multiple_of(layout.align());
            (Allocation::new(Place::Host, none, owner), address)
        };
        initialise(ptr::with_exposed_provenance_mut(address));
        // SAFETY: the allocation holds the elements, and devices see it at the host's address.
        Ok(Self(unsafe { OwnedSlice::new(allocation, address as u64, len) }))
    }

    /// Blocks until queued writes have finished, and lends the elements to the host.
    ///
    /// While the guard lives, any use by a device is [`HeldByHost`](crate::ErrorKind::HeldByHost).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted.
    pub fn read(&self) -> Result<HostRef<'_, T>> {
        let values = ptr::slice_from_raw_parts(self.first(), self.len());
        Ok(HostRef { values, _hold: Hold::new(self, Access::Read)? })
    }

    /// As [`read`](Self::read), for writing, so it waits for queued reads too.
    pub fn write(&mut self) -> Result<HostMut<'_, T>> {
        let values = ptr::slice_from_raw_parts_mut(self.first(), self.len());
        Ok(HostMut { values, _hold: Hold::new(self, Access::Write)? })
    }

    fn first(&self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.address() as usize)
    }
}

/// Keeps streams off an allocation.
struct Hold<'a>(&'a Tracker);

impl<'a> Hold<'a> {
    fn new<T: Pod>(memory: &'a DeviceSlice<T>, access: Access) -> Result<Self> {
        process::check()?;
        let (tracker, access) = memory.used(access).tracked();
        tracker.hold_for_host(access).map(|()| Self(tracker))
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.release_host();
    }
}

/// The elements of a [`PinnedBuffer`], lent to the host for reading.
pub struct HostRef<'a, T> {
    /// Not a reference, which would have to stay valid for a moment after the hold is gone.
    values: *const [T],
    _hold: Hold<'a>,
}

/// The elements of a [`PinnedBuffer`], lent to the host for writing.
pub struct HostMut<'a, T> {
    values: *mut [T],
    _hold: Hold<'a>,
}

// SAFETY: it stands for a `&[T]`, and any thread may end the hold.
unsafe impl<T: Sync> Send for HostRef<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for HostRef<'_, T> {}
// SAFETY: it stands for a `&mut [T]`, and any thread may end the hold.
unsafe impl<T: Send> Send for HostMut<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for HostMut<'_, T> {}

impl<T> Deref for HostRef<'_, T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: the buffer is initialised and borrowed, and the hold keeps devices from writing.
        unsafe { &*self.values }
    }
}

impl<T> Deref for HostMut<'_, T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: as for `HostRef`.
        unsafe { &*self.values }
    }
}

impl<T> DerefMut for HostMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the buffer is borrowed uniquely, and the hold keeps devices off it.
        unsafe { &mut *self.values }
    }
}

impl<T: Pod> Deref for PinnedBuffer<T> {
    type Target = DeviceSlice<T>;
    #[inline]
    fn deref(&self) -> &DeviceSlice<T> {
        &self.0
    }
}

impl<T: Pod> DerefMut for PinnedBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut DeviceSlice<T> {
        &mut self.0
    }
}

impl<T: Pod> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for HostRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for HostMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
