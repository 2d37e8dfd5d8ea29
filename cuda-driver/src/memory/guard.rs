//! The guards through which the host accesses memory that streams can use.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::Result;

use super::checks::check_uses;
use super::slice::DeviceSlice;
use crate::base::{invalid, process};
use crate::ordering::{Access, Tracker};
use crate::reclaim;

impl<T: Pod> DeviceSlice<T> {
    /// Blocks until queued writes have finished, and returns a guard through which the host can
    /// read the elements.
    ///
    /// While the guard lives, any use of the allocation by a stream fails with
    /// [`HeldByHost`](crate::ErrorKind::HeldByHost).
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for device memory, and for memory
    ///   that is shared with other processes or libraries.
    /// - [`Capture`](crate::ErrorKind::Capture) if this thread is inside `cuda_graph::Steps::run`,
    ///   and has captured conflicting work on the memory that has yet to run.
    /// - [`Capture`](crate::ErrorKind::Capture) if a capture allocated or grew the memory, and its
    ///   values are missing: the capture's work has not been queued, or another graph has
    ///   overwritten them.
    /// - [`ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted.
    pub fn read(&self) -> Result<HostRef<'_, T>> {
        Ok(HostRef { values: self.host_pointer(), _hold: Hold::new(self, Access::Read)? })
    }

    /// Blocks until queued reads and writes have finished, and returns a guard through which the
    /// host can write the elements. Streams cannot use the allocation while the guard lives.
    ///
    /// # Errors
    ///
    /// The same as [`read`](Self::read).
    pub fn write(&mut self) -> Result<HostMut<'_, T>> {
        Ok(HostMut { values: self.host_pointer(), _hold: Hold::new(self, Access::Write)? })
    }

    fn host_pointer(&self) -> *mut [T] {
        // An empty slice may have address 0, but a Rust slice must not be null.
        let first = NonNull::new(ptr::with_exposed_provenance_mut(self.address() as usize));
        ptr::slice_from_raw_parts_mut(first.unwrap_or(NonNull::dangling()).as_ptr(), self.len())
    }
}

/// Blocks until all work on `memory` has finished, and marks it as exported for good. From then on,
/// the host cannot take a guard on it.
///
/// # Errors
///
/// [`HeldByHost`](crate::ErrorKind::HeldByHost) if the host holds a guard on it, and
/// [`Capture`](crate::ErrorKind::Capture) in the same cases as [`DeviceSlice::read`].
pub fn mark_exported<T: Pod>(memory: &DeviceSlice<T>) -> Result<()> {
    process::check()?;
    let used = memory.used(Access::Write);
    check_uses(None, &[memory.used(Access::Read)])?;
    used.conflicts().wait()?;
    used.memory.tracker().export()
}

/// Keeps streams off an allocation until it is dropped.
struct Hold<'a>(&'a Tracker);

impl<'a> Hold<'a> {
    fn new<T: Pod>(memory: &'a DeviceSlice<T>, access: Access) -> Result<Self> {
        process::check()?;
        if !memory.kind().is_reachable_from_host() {
            let message = format!("the host cannot reach {memory:?}; copy it with `to_vec`");
            return Err(invalid(message));
        }
        check_uses(None, &[memory.used(access)])?;
        let (tracker, access) = memory.used(access).tracked();
        tracker.hold_for_host(access)?;
        let hold = Self(tracker);
        reclaim::after_wait();
        Ok(hold)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.release_host();
    }
}

/// A guard through which the host reads a [`DeviceSlice`]. It dereferences to `[T]`.
pub struct HostRef<'a, T> {
    /// This is a pointer because a reference would have to stay valid until the guard's drop has
    /// returned, and a stream may write the memory as soon as the hold has ended.
    values: *const [T],
    _hold: Hold<'a>,
}

/// A guard through which the host reads and writes a [`DeviceSlice`]. It dereferences to `[T]`.
pub struct HostMut<'a, T> {
    values: *mut [T],
    _hold: Hold<'a>,
}

// SAFETY: the guard acts as a `&[T]`, and any thread may end the hold.
unsafe impl<T: Sync> Send for HostRef<'_, T> {}
// SAFETY: a shared guard gives only a `&[T]`.
unsafe impl<T: Sync> Sync for HostRef<'_, T> {}
// SAFETY: the guard acts as a `&mut [T]`, and any thread may end the hold.
unsafe impl<T: Send> Send for HostMut<'_, T> {}
// SAFETY: a shared guard gives only a `&[T]`.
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
        // SAFETY: the buffer is initialised and borrowed, and the hold keeps devices off it.
        unsafe { &*self.values }
    }
}

impl<T> DerefMut for HostMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the buffer is borrowed uniquely, and the hold keeps devices off it.
        unsafe { &mut *self.values }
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
