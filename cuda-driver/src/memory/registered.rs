//! A vector that has been pinned where it is.

use std::mem::{self, ManuallyDrop};

use bytemuck::Pod;
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::allocation::Owner;
use super::kind::MemoryKind;
use super::owned::{OwnedSlice, adopt, downcast_owner, owner, work_of_sole_handle};
use super::page_locked::{can_register, register, unregister};
use crate::base::{Rejected, invalid, process};
use crate::device::Device;
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};

/// A `Vec` that is pinned in place, and so can be used as a [`PinnedBuffer`](crate::PinnedBuffer)
/// with no copy.
///
/// Dropping it blocks until the work that uses it has finished.
#[doc(alias = "cuMemHostRegister", alias = "cuMemHostUnregister")]
pub struct Registered<T>(OwnedSlice<T>);

struct Registration<T> {
    device: Device,
    /// Registered unless it has no bytes. It must leak if it cannot be unregistered.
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
        let held = FreedBytes::new(None, size_of::<T>() * values.len());
        let registration = Self { device: self.device.clone(), values: Mutex::new(values) };
        reclaim::wait_and_free_blocking(pending, held, move || drop(registration.end()));
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pinned
    }
}

impl<T: Pod + Send> Registered<T> {
    /// Pins `values`. Blocks for about as long as touching each of their pages takes.
    ///
    /// # Errors
    ///
    /// Gives the vector back, with [`ErrorKind::OutOfMemory`] if it cannot be locked, or
    /// [`ErrorKind::Unsupported`] if the device cannot use registered memory where it is.
    pub fn new(device: &Device, mut values: Vec<T>) -> Result<Self, Rejected<Vec<T>>> {
        reclaim::before_allocating();
        let (address, len) = (values.as_mut_ptr().expose_provenance() as u64, values.len());
        let registered = can_register(device).and_then(|can| match (can, size_of::<T>() * len) {
            (false, _) => {
                let message =
                    format!("{device:?} cannot use registered memory; use a `PinnedBuffer`");
                Err(Error::new(ErrorKind::Unsupported, message))
            }
            (true, 0) => Ok(()),
            // SAFETY: the registration keeps the vector until it has unregistered it.
            (true, bytes) => unsafe { register(device, address, bytes) },
        });
        if let Err(error) = registered {
            return Err(Rejected::new(error, values));
        }
        let values = Mutex::new(ManuallyDrop::new(values));
        let registration = Registration { device: device.clone(), values };
        // SAFETY: those are the vector's elements, and are pinned until the owner is released.
        Ok(Self(unsafe { adopt(device, address, len, Pending::default(), registration) }))
    }

    /// Blocks until the work that uses it has finished, and unpins it.
    ///
    /// # Errors
    ///
    /// Gives itself back, with [`ErrorKind::InvalidArgument`] if a graph or another handle still
    /// uses it, or [`ErrorKind::ContextDead`] if a kernel faulted.
    pub fn into_vec(mut self) -> Result<Vec<T>, Rejected<Self>> {
        let ended = process::check().and_then(|()| {
            // A handle that was dropped in a callback or by another library still counts until then.
            reclaim::run_deferred();
            let work = work_of_sole_handle(&mut self.0);
            reclaim::wait_to_free(&work.ok_or_else(|| invalid("a graph still uses the vector"))?)?;
            downcast_owner::<Registration<T>>(owner(&self.0)).end()
        });
        ended.map_err(|error| Rejected::new(error, self))
    }
}

crate::deref_to_slice!(Registered.0);
