//! The driver's handle for a registered OpenGL object, and when it is unregistered.
//!
//! The driver can unmap or unregister an object only on a thread that has an OpenGL context.
//! Without one, it fails after it has done half of the job, and there is no second try. So each
//! such call checks for a context first. The last handle to the object's memory can be dropped on
//! any thread, so the resource then goes back to the thread that registered it.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};

use cuda_sys::driver as sys;
use cuda_sys::{ErrorKind, Result};

use crate::base::{CheckpointVeto, Handle, process};
use crate::device::{Device, synchronize_stream};
use crate::memory::{Allocation, Owner};
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};
use crate::texture::ArrayObjects;

/// Returns the ordinals of the devices on which this thread's current OpenGL context renders.
///
/// # Errors
///
/// - [`InvalidArgument`](ErrorKind::InvalidArgument) unless a context on an NVIDIA GPU is current.
/// - [`NoDevice`](ErrorKind::NoDevice) if CUDA cannot use the context's GPU.
#[doc(alias = "cuGLGetDevices")]
#[doc(alias = "cudaGLGetDevices")]
pub fn gl_devices() -> Result<Vec<usize>> {
    let mut devices = vec![0; Device::count()?];
    let count = query_gl_devices(&mut devices)?;
    Ok(devices.into_iter().take(count).map(|device| device as usize).collect())
}

/// Fails unless this thread has an OpenGL context that the driver can use.
fn check_gl_context() -> Result<()> {
    process::check()?;
    query_gl_devices(&mut [0]).map(drop)
}

/// Writes as many of the current OpenGL context's devices as fit, and returns how many it has.
fn query_gl_devices(devices: &mut [sys::CUdevice]) -> Result<usize> {
    let mut count = 0;
    let all = sys::CUGLDeviceList::CU_GL_DEVICE_LIST_ALL;
    // SAFETY: `count` is valid for a write, and the length is that of `devices`.
    match unsafe {
        sys::cuGLGetDevices_v2(&mut count, devices.as_mut_ptr(), devices.len() as u32, all)
    } {
        Err(error)
            if error.code() == Some(sys::CUresult::CUDA_ERROR_INVALID_GRAPHICS_CONTEXT.0) =>
        {
            let meaning = "an OpenGL context of NVIDIA's driver must be current on this thread";
            Err(error.explained(ErrorKind::InvalidArgument, meaning))
        }
        outcome => outcome.map(|()| count as usize),
    }
}

pub(super) struct Resource {
    pub(super) device: Device,
    pub(super) raw: Handle<sys::CUgraphicsResource>,
    /// The textures and surfaces of the object's arrays.
    pub(super) objects: ArrayObjects,
    /// Only the thread that has registered the object uses this.
    is_mapped: AtomicBool,
    _veto: CheckpointVeto,
}

thread_local! {
    /// The resources that this thread has registered, and that nothing uses any more.
    static UNUSED: (Sender<Arc<Resource>>, Receiver<Arc<Resource>>) = mpsc::channel();
}

impl Resource {
    /// Registers an object with `register`, which makes the driver's call. Returns the resource,
    /// and an allocation that keeps it registered.
    pub(super) fn register(
        device: &Device,
        mut register: impl FnMut(&mut sys::CUgraphicsResource) -> Result<()>,
    ) -> Result<(Arc<Self>, Allocation)> {
        // With no context, registering would say only that some value is invalid.
        check_gl_context()?;
        reclaim::before_allocating();
        unregister_unused();
        let _veto = CheckpointVeto::for_sharing();
        let mut raw = ptr::null_mut();
        reclaim::with_room(device, || device.enter(|| register(&mut raw)))?;

        let resource = Arc::new(Self {
            device: device.clone(),
            raw: Handle::new(raw),
            objects: ArrayObjects::default(),
            is_mapped: AtomicBool::new(false),
            _veto,
        });
        let unused = UNUSED.with(|(sender, _)| sender.clone());
        let owner = ResourceOwner { resource: resource.clone(), unused };
        Ok((resource, Allocation::new(Some(device.clone()), Pending::default(), owner)))
    }

    pub(super) fn is_mapped(&self) -> bool {
        self.is_mapped.load(Relaxed)
    }

    /// Maps or unmaps the object on `stream`.
    ///
    /// # Safety
    ///
    /// The stream must be live. To unmap, it must follow all work on the object, and nothing may be
    /// able to queue more.
    pub(super) unsafe fn set_mapped(&self, stream: sys::CUstream, is_mapped: bool) -> Result<()> {
        let call =
            if is_mapped { sys::cuGraphicsMapResources } else { sys::cuGraphicsUnmapResources };
        self.device.enter(|| {
            check_gl_context()?;
            // SAFETY: the array has one live resource, and the caller promises the rest.
            unsafe { call(1, &mut self.raw.get(), stream) }?;
            self.is_mapped.store(is_mapped, Relaxed);
            Ok(())
        })
    }

    /// Unmaps the object if necessary, and unregisters it. The driver waits for the whole device.
    ///
    /// # Safety
    ///
    /// The resource's last use must have finished, and it must not be used after this call.
    unsafe fn unregister(&self) -> Result<()> {
        // SAFETY: the caller promises that nothing uses the resource or its objects any more, and
        // the stream is used only here.
        self.device.enter(|| unsafe {
            self.objects.destroy();
            if self.is_mapped() {
                // Any stream of the program's might be captured just now.
                let mut stream = ptr::null_mut();
                sys::cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING.0)?;
                let unmapped = self.set_mapped(stream, false);
                let finished = unmapped.and_then(|()| synchronize_stream(stream));
                finished.and(sys::cuStreamDestroy_v2(stream))?;
            }
            sys::cuGraphicsUnregisterResource(self.raw.get())
        })
    }
}

/// Unregisters this thread's [`UNUSED`] resources, if it has an OpenGL context and may block.
fn unregister_unused() {
    let _ = UNUSED.try_with(|(sender, receiver)| {
        while let Ok(resource) = receiver.try_recv() {
            if reclaim::is_signal_awaited() || check_gl_context().is_err() {
                let _ = sender.send(resource);
                return;
            }
            // SAFETY: a resource is sent only when it has no handle, and its work has finished.
            let _ = unsafe { resource.unregister() };
        }
    });
}

struct ResourceOwner {
    resource: Arc<Resource>,
    /// The [`UNUSED`] of the thread that has registered the resource.
    unused: Sender<Arc<Resource>>,
}

impl Owner for ResourceOwner {
    fn release(&mut self, pending: Pending) {
        let (resource, unused) = (self.resource.clone(), self.unused.clone());
        reclaim::wait_and_free_blocking(pending, FreedBytes::default(), move || {
            // If that thread has ended, the object stays registered.
            let _ = unused.send(resource);
            unregister_unused();
        });
    }
}
