//! Pinning an existing `Vec` in place.

use std::mem::{self, ManuallyDrop};

use bytemuck::Pod;
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::allocation::Owner;
use super::kind::MemoryKind;
use super::owned::{OwnedSlice, adopt, downcast_owner, owner, work_of_sole_handle};
use super::page_locked::{can_register, register, unregister};
use crate::base::{Rejected, invalid, process, rejected};
use crate::device::Device;
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};

/// A `Vec` that is pinned in place. It can be used like a [`PinnedBuffer`](crate::PinnedBuffer),
/// without copying its elements first.
///
/// Dropping it blocks until the work that uses it has finished.
#[doc(alias = "cuMemHostRegister", alias = "cuMemHostUnregister")]
#[doc(alias = "cudaHostRegister", alias = "cudaHostUnregister")]
pub struct Registered<T>(OwnedSlice<T>);

/// The owner of a registered vector.
struct Registration<T> {
    device: Device,
    /// The vector, which is registered unless it has no bytes. It is `ManuallyDrop` because it has
    /// to leak if it cannot be unregistered.
    values: Mutex<ManuallyDrop<Vec<T>>, { rank::REGISTERED_VEC }>,
}

impl<T: Pod + Send> Registration<T> {
    /// Unpins the vector and takes it. All work on it must have finished.
    fn end(&self) -> Result<Vec<T>> {
        let mut values = self.values.lock();
        if size_of::<T>() * values.len() > 0 {
            // SAFETY: it was registered, and both callers have the only handle and have waited.
            unsafe { unregister(&self.device, values.as_mut_ptr().addr() as u64) }?;
        }
        Ok(mem::take(&mut **values))
    }
}

impl<T: Pod + Send> Owner for Registration<T> {
    fn release(&mut self, pending: Pending) {
        let values = mem::take(&mut *self.values.lock());
        let freed = FreedBytes::new(None, size_of::<T>() * values.len());
        let registration = Self { device: self.device.clone(), values: Mutex::new(values) };
        reclaim::wait_and_free_blocking(pending, freed, move || drop(registration.end()));
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pinned
    }
}

impl<T: Pod + Send> Registered<T> {
    /// Pins `values`. Blocks for about as long as it takes to touch each of the vector's pages.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] if the pages cannot be locked, and [`ErrorKind::Unsupported`] if
    /// the device cannot use registered memory at the host's address. The error gives the vector
    /// back.
    pub fn new(device: &Device, mut values: Vec<T>) -> Result<Self, Rejected<Vec<T>>> {
        reclaim::before_allocating();
        let address = values.as_mut_ptr().expose_provenance() as u64;
        let len = values.len();
        let bytes = size_of::<T>() * len;
        let registered = can_register(device).and_then(|is_supported| {
            if !is_supported {
                let message =
                    format!("{device:?} cannot use registered memory; use a `PinnedBuffer`");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            if bytes == 0 {
                return Ok(());
            }
            // SAFETY: the registration keeps the vector until it has unregistered it.
            unsafe { register(device, address, bytes) }
        });
        if let Err(error) = registered {
            return Err(rejected(error, values));
        }
        let values = Mutex::new(ManuallyDrop::new(values));
        let registration = Registration { device: device.clone(), values };
        // SAFETY: those are the vector's elements, and are pinned until the owner is released.
        Ok(Self(unsafe { adopt(device, address, len, Pending::default(), registration) }))
    }

    /// Blocks until the work that uses the vector has finished, and then unpins and returns it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if a graph or another handle still uses the vector, and
    /// [`ErrorKind::ContextDead`] if a kernel faulted. The error gives `self` back.
    pub fn into_vec(mut self) -> Result<Vec<T>, Rejected<Self>> {
        self.take_vec().map_err(|error| rejected(error, self))
    }

    fn take_vec(&mut self) -> Result<Vec<T>> {
        process::check()?;
        // A handle that was dropped in a callback, or by another library, still counts until the
        // deferred clean-up has run.
        reclaim::run_deferred();
        let Some(work) = work_of_sole_handle(&mut self.0) else {
            return Err(invalid("a graph still uses the vector"));
        };
        reclaim::wait_to_free(&work)?;
        downcast_owner::<Registration<T>>(owner(&self.0)).end()
    }
}

crate::deref_to_slice!(Registered.0);
