//! Each device's default resource, which serves buffers that are given no resource.

use std::alloc::Layout;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{env, mem};

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::device::MAX_CONTEXTS;
use cuda_driver::{Device, MemoryKind, Result, Stream, ext};
use cuda_sys::ext::{Mutex, rank};

use crate::budget::Holder;
use crate::pages::Pages;
use crate::pool::Pool;
use crate::resource::{Block, MemoryResource};
use crate::resources::DeviceMemory;

/// The default resource of one device.
struct Defaults {
    /// The default that the device starts with.
    built_in: Arc<dyn MemoryResource>,
    current: Mutex<Arc<dyn MemoryResource>, { rank::DEFAULT_RESOURCE }>,
    /// Whether `current` differs from `built_in`. Changes only while `current` is locked.
    is_replaced: AtomicBool,
    /// Whether the device can map memory, which arenas need.
    supports_arenas: bool,
}

/// The defaults by device index. They are never dropped, so a buffer can refer to a built-in
/// resource without a reference count.
static DEFAULTS: [OnceLock<Defaults>; MAX_CONTEXTS] = [const { OnceLock::new() }; _];

/// Returns the resource that buffers on `device` come from unless they are given another.
///
/// Until it is [replaced](set_default_resource), the default is a [`Pool`]. If the environment
/// variable `CUDA_CORE_MEMORY` is `direct`, it is [`DeviceMemory`] instead.
///
/// # Errors
///
/// Fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if that variable is set to
/// anything but `pool` or `direct`.
pub fn default_resource(device: &Device) -> Result<Arc<dyn MemoryResource>> {
    ext::base::check()?;
    Ok(defaults_of(device)?.current.lock().clone())
}

/// Makes `resource` the default of `device` for all threads, and returns the previous default.
///
/// Existing buffers keep the resource that they came from. Until the original default is put back,
/// each new buffer costs a lock and a reference count more. To limit or count the device's memory,
/// you need no other resource: use its [`MemoryBudget`](crate::MemoryBudget).
///
/// # Errors
///
/// Fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if kernels on `device` cannot
/// reach the resource's memory, or if the resource does not [serve](MemoryResource::serves) that
/// device, as a pool that was made for another one does not. Otherwise fails as
/// [`default_resource`] does.
pub fn set_default_resource(
    device: &Device,
    resource: Arc<dyn MemoryResource>,
) -> Result<Arc<dyn MemoryResource>> {
    ext::base::check()?;
    if !resource.is_reachable_from(device) {
        let kind = resource.kind();
        return Err(invalid(format!(
            "{device:?} cannot reach this resource's {kind}, so the resource cannot be its default"
        )));
    }
    if !resource.serves(device) {
        return Err(invalid(format!(
            "this resource allocates for another device, so it cannot be the default of {device:?}"
        )));
    }
    let defaults = defaults_of(device)?;
    let mut current = defaults.current.lock();
    defaults.is_replaced.store(!Arc::ptr_eq(&resource, &defaults.built_in), Relaxed);
    Ok(mem::replace(&mut current, resource))
}

/// Returns the device's built-in resource, or `None` if another resource has replaced it.
#[inline]
pub(crate) fn built_in(device: &Device) -> Result<Option<BuiltIn>> {
    let defaults = defaults_of(device)?;
    if defaults.is_replaced.load(Relaxed) {
        return Ok(None);
    }
    Ok(Some(BuiltIn(&*defaults.built_in)))
}

/// Returns the resource that has replaced the device's built-in one, if any has.
pub(crate) fn replacement(device: &Device) -> Result<Option<Arc<dyn MemoryResource>>> {
    let is_replaced = defaults_of(device)?.is_replaced.load(Relaxed);
    is_replaced.then(|| default_resource(device)).transpose()
}

/// Whether an arena can serve a buffer in place of the device's default resource. The device must
/// support arenas, and its default must give device memory, as an arena does.
pub(crate) fn can_use_arena(device: &Device) -> Result<bool> {
    Ok(defaults_of(device)?.supports_arenas
        && replacement(device)?.is_none_or(|resource| resource.kind() == MemoryKind::Device))
}

#[inline]
fn defaults_of(device: &Device) -> Result<&'static Defaults> {
    match DEFAULTS[ext::device::index(device)].get() {
        Some(defaults) => Ok(defaults),
        None => create_defaults(device),
    }
}

#[cold]
fn create_defaults(device: &Device) -> Result<&'static Defaults> {
    let choice = env::var_os("CUDA_CORE_MEMORY").unwrap_or_default();
    let built_in: Arc<dyn MemoryResource> = match choice.to_str() {
        Some("" | "pool") => Arc::new(Pool::builder(device).build_for(Holder::DefaultPool)?),
        Some("direct") => Arc::new(DeviceMemory::new(device)),
        _ => {
            let message = format!("CUDA_CORE_MEMORY is {choice:?}, but must be `pool` or `direct`");
            return Err(invalid(message));
        }
    };
    let supports_arenas = Pages::of(device)?.is_some();
    let defaults = Defaults {
        current: Mutex::new(built_in.clone()),
        built_in,
        is_replaced: AtomicBool::new(false),
        supports_arenas,
    };
    Ok(DEFAULTS[ext::device::index(device)].get_or_init(|| defaults))
}

/// A device's built-in resource. This handle needs no reference count, and knows its kind without a
/// virtual call.
#[derive(Clone, Copy)]
pub(crate) struct BuiltIn(&'static dyn MemoryResource);

// SAFETY: calls are forwarded to a resource that is never dropped. Both possible built-in resources
// give device memory.
unsafe impl MemoryResource for BuiltIn {
    #[inline]
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        self.0.allocate(stream, layout)
    }

    #[inline]
    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: the block came from the wrapped resource.
        unsafe { self.0.deallocate(block) }
    }

    #[inline]
    fn kind(&self) -> MemoryKind {
        MemoryKind::Device
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        self.0.is_reachable_from(device)
    }
}
