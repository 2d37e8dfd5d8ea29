//! Each device's default resource.

use std::env;
use std::sync::{Arc, OnceLock};

use cuda_driver::Device;

use crate::{DeviceMemory, Error, ErrorKind, MemoryResource, Pool, Result};

type Slot = OnceLock<Box<dyn MemoryResource>>;

/// By ordinal. Never dropped, so that buffers can refer to a default without counting.
static DEFAULTS: OnceLock<Box<[Slot]>> = OnceLock::new();

/// The resource that buffers on `device` come from unless they are given one.
///
/// That is a [`Pool`], or [`DeviceMemory`] if the variable `CUDA_CORE_MEMORY` is `direct`.
///
/// # Errors
///
/// [`ErrorKind::InvalidArgument`] if the variable is set to anything but `pool` or `direct`.
pub fn default_resource(device: &Device) -> Result<Arc<dyn MemoryResource>> {
    Ok(Arc::new(get(device)?))
}

#[inline]
pub(crate) fn get(device: &Device) -> Result<&'static dyn MemoryResource> {
    match DEFAULTS.get().and_then(|slots| slots[device.ordinal()].get()) {
        Some(resource) => Ok(&**resource),
        None => create(device),
    }
}

#[cold]
fn create(device: &Device) -> Result<&'static dyn MemoryResource> {
    let choice = env::var_os("CUDA_CORE_MEMORY").unwrap_or_default();
    let resource: Box<dyn MemoryResource> = match choice.to_str() {
        Some("" | "pool") => Box::new(Pool::new(device)?),
        Some("direct") => Box::new(DeviceMemory::new(device)),
        _ => {
            let message = format!("CUDA_CORE_MEMORY is {choice:?}, but must be `pool` or `direct`");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
    };
    let count = Device::count()?;
    let slots = DEFAULTS.get_or_init(|| (0..count).map(|_| Slot::new()).collect());
    Ok(&**slots[device.ordinal()].get_or_init(|| resource))
}
