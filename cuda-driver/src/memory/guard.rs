//! The guards through which the host reaches memory that streams can use.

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
    /// Blocks until queued writes have finished, and lends the elements to the host.
    ///
    /// While the guard lives, any use of the allocation by a stream is
    /// [`HeldByHost`](crate::ErrorKind::HeldByHost).
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for device memory and for memory that
    /// is shared with other processes or libraries, and
    /// [`ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted.
    /// [`Capture`](crate::ErrorKind::Capture) if this thread is capturing a step whose work on it
    /// has to come first, or the capture that it was allocated in is still open.
    pub fn read(&self) -> Result<HostRef<'_, T>> {
        Ok(HostRef { values: self.on_host(), _hold: Hold::new(self, Access::Read)? })
    }

    /// As [`read`](Self::read), for writing, so it waits for queued reads too.
    ///
    /// # Errors
    ///
    /// As `read`.
    pub fn write(&mut self) -> Result<HostMut<'_, T>> {
        Ok(HostMut { values: self.on_host(), _hold: Hold::new(self, Access::Write)? })
    }

    fn on_host(&self) -> *mut [T] {
        // No bytes may be at address 0.
        let first = NonNull::new(ptr::with_exposed_provenance_mut(self.address() as usize));
        ptr::slice_from_raw_parts_mut(first.unwrap_or(NonNull::dangling()).as_ptr(), self.len())
    }
}

/// Blocks until all work on `memory` has finished, and has it give no guard from now on.
///
/// # Errors
///
/// [`HeldByHost`](crate::ErrorKind::HeldByHost) if the host holds a guard on it.
pub fn mark_exported<T: Pod>(memory: &DeviceSlice<T>) -> Result<()> {
    process::check()?;
    let used = memory.used(Access::Write);
    check_uses(None, &[memory.used(Access::Read)])?;
    used.conflicts().wait()?;
    used.memory.tracker().export()
}

/// Keeps streams off an allocation.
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
        let hold = tracker.hold_for_host(access).map(|()| Self(tracker))?;
        reclaim::after_wait();
        Ok(hold)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.release_host();
    }
}

/// Elements that are lent to the host for reading.
pub struct HostRef<'a, T> {
    /// Not a reference, which would have to stay valid for a moment after the hold is gone.
    values: *const [T],
    _hold: Hold<'a>,
}

/// Elements that are lent to the host for writing.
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
