//! The library's own kernels, which are written in PTX so that they need no compiler.

use cuda_driver::ext::reclaim::if_idle;
use cuda_driver::{Device, Image, Module};
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{ErrorKind, Result};

/// The kernels `K` of one module, for each device that has loaded it. Like a device's context, they
/// stay until the process ends.
pub(crate) struct Builtin<K> {
    ptx: fn() -> String,
    look_up: fn(&Module) -> Result<K>,
    /// A device has `None` if it cannot run the module.
    loaded: Mutex<Vec<(Device, Option<K>)>, { rank::BUILTIN_KERNELS }>,
}

impl<K: Clone> Builtin<K> {
    pub(crate) const fn new(ptx: fn() -> String, look_up: fn(&Module) -> Result<K>) -> Self {
        Self { ptx, look_up, loaded: Mutex::new(Vec::new()) }
    }

    /// The kernels of `device`. The first call loads them, which waits for all work on the device.
    pub(crate) fn get(&self, device: &Device) -> Result<K> {
        if let Some(Some(kernels)) = self.find(device) {
            return Ok(kernels);
        }
        // Loading may have to make room, so the list is not locked. Threads that race each load a
        // copy.
        let kernels = self.load(device)?;
        self.loaded.lock().push((device.clone(), Some(kernels.clone())));
        Ok(kernels)
    }

    /// As [`get`](Self::get), for a caller that can do without the kernels and must not wait for
    /// the device. Returns `None` if they have not been loaded and some stream is busy, or if
    /// loading fails.
    pub(crate) fn get_without_waiting(&self, device: &Device) -> Option<K> {
        if let Some(known) = self.find(device) {
            return known;
        }
        let kernels = match if_idle(|| self.load(device))? {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return None,
            outcome => outcome.ok(),
        };
        self.loaded.lock().push((device.clone(), kernels.clone()));
        kernels
    }

    fn find(&self, device: &Device) -> Option<Option<K>> {
        let loaded = self.loaded.lock();
        loaded.iter().find(|(owner, _)| owner == device).map(|(_, kernels)| kernels.clone())
    }

    fn load(&self, device: &Device) -> Result<K> {
        (self.look_up)(&Module::load(device, &Image::from_ptx(&(self.ptx)())?)?)
    }
}
