//! Each device's default resource.

use std::alloc::Layout;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{env, mem};

use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, MemoryKind, Result, Stream, ext};
use cuda_sys::ext::{Mutex, rank};

use crate::pool::Pool;
use crate::resource::{Block, MemoryResource};
use crate::resources::DeviceMemory;

struct Slot {
    built_in: Arc<dyn MemoryResource>,
    current: Mutex<Arc<dyn MemoryResource>, { rank::DEFAULT_RESOURCE }>,
    /// Whether those differ. Changes under the lock.
    is_replaced: AtomicBool,
    /// Whether the device can map memory.
    has_arenas: bool,
}

/// Never dropped, so that buffers can refer to a built-in resource without counting.
static SLOTS: [OnceLock<Slot>; ext::device::MAX_CONTEXTS] = [const { OnceLock::new() }; _];

/// The resource that buffers on `device` come from unless they are given one.
///
/// Until it is [replaced](set_default_resource), that is a [`Pool`], or [`DeviceMemory`] if the
/// variable `CUDA_CORE_MEMORY` is `direct`.
///
/// # Errors
///
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the variable is set to anything but
/// `pool` or `direct`.
pub fn default_resource(device: &Device) -> Result<Arc<dyn MemoryResource>> {
    ext::base::check()?;
    Ok(slot(device)?.current.lock().clone())
}

/// Makes `resource` the default of `device` for all threads, and returns the one before it.
///
/// It must serve the device's streams, which a pool that was made for another device does not.
/// Existing buffers keep the resource that they came from. A replaced default costs each buffer a
/// lock and a reference count, until the first default is put back.
///
/// # Errors
///
/// As [`default_resource`], and also if kernels on `device` cannot reach the resource's memory.
pub fn set_default_resource(
    device: &Device,
    resource: Arc<dyn MemoryResource>,
) -> Result<Arc<dyn MemoryResource>> {
    ext::base::check()?;
    if !resource.is_reachable_from(device) {
        let kind = resource.kind();
        return Err(invalid(format!("{kind} that {device:?} cannot reach cannot be its default")));
    }
    let slot = slot(device)?;
    let mut current = slot.current.lock();
    slot.is_replaced.store(!Arc::ptr_eq(&resource, &slot.built_in), Relaxed);
    Ok(mem::replace(&mut current, resource))
}

/// The device's first default, unless that has been replaced.
#[inline]
pub(crate) fn built_in(device: &Device) -> Result<Option<BuiltIn>> {
    let slot = slot(device)?;
    Ok((!slot.is_replaced.load(Relaxed)).then(|| BuiltIn(&*slot.built_in)))
}

/// Whether a buffer of the device's default can come from an arena instead.
pub(crate) fn yields_to_arenas(device: &Device) -> Result<bool> {
    let slot = slot(device)?;
    let is_replaced = slot.is_replaced.load(Relaxed);
    Ok(slot.has_arenas && (!is_replaced || default_resource(device)?.kind() == MemoryKind::Device))
}

#[inline]
fn slot(device: &Device) -> Result<&'static Slot> {
    SLOTS[ext::device::index(device)].get().map_or_else(|| create(device), Ok)
}

#[cold]
fn create(device: &Device) -> Result<&'static Slot> {
    let choice = env::var_os("CUDA_CORE_MEMORY").unwrap_or_default();
    let built_in: Arc<dyn MemoryResource> = match choice.to_str() {
        Some("" | "pool") => Arc::new(Pool::new(device)?),
        Some("direct") => Arc::new(DeviceMemory::new(device)),
        _ => {
            let message = format!("CUDA_CORE_MEMORY is {choice:?}, but must be `pool` or `direct`");
            return Err(invalid(message));
        }
    };
    let has_arenas = crate::pages::Pages::of(device)?.is_some();
    let slot = Slot {
        current: Mutex::new(built_in.clone()),
        built_in,
        is_replaced: false.into(),
        has_arenas,
    };
    Ok(SLOTS[ext::device::index(device)].get_or_init(|| slot))
}

/// Saves each buffer a virtual call to learn its kind.
#[derive(Clone, Copy)]
pub(crate) struct BuiltIn(&'static dyn MemoryResource);

// SAFETY: it forwards to a resource that lives for ever, and that always has device memory.
unsafe impl MemoryResource for BuiltIn {
    #[inline]
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        self.0.allocate(stream, layout)
    }

    #[inline]
    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: the block came from that resource.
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
