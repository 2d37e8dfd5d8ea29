//! Importing memory and semaphores from file descriptors. The rest of the module does not depend on
//! the kind of handle that the operating system uses.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{mem, ptr};

use cuda_sys::driver::{
    self as sys, CUexternalMemoryHandleType as MemoryType,
    CUexternalSemaphoreHandleType as SemaphoreType,
};
use cuda_sys::{Error, ErrorKind, Result};

use super::memory::ExternalMemory;
use super::semaphore::{BinarySemaphore, Semaphore, TimelineSemaphore};
use crate::base::{CheckpointVeto, ensure, os};
use crate::device::Device;

impl ExternalMemory {
    /// Imports a `VkDeviceMemory` from the opaque file descriptor that `vkGetMemoryFdKHR` gave.
    /// `bytes` is its `allocationSize`. For a dedicated allocation, use
    /// [`from_dedicated_fd`](Self::from_dedicated_fd). Does not block.
    ///
    /// The import keeps the memory alive, so Vulkan may free its own handle at any time.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `bytes` is 0, or if the driver
    /// does not accept the descriptor. After any error, the descriptor is closed.
    ///
    /// # Safety
    ///
    /// - If `file` is exported memory, it must be on `device`, have `bytes` bytes, and not be a
    ///   dedicated allocation.
    /// - The work of the graphics API, and of any other import of the memory, must not race with
    ///   the work on this import. Order them with semaphores.
    /// - Bytes that neither side has written have arbitrary values.
    #[doc(alias = "cuImportExternalMemory")]
    #[doc(alias = "cudaImportExternalMemory")]
    pub unsafe fn from_fd(device: &Device, file: OwnedFd, bytes: usize) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        unsafe { import_memory(device, file, bytes, 0) }
    }

    /// As [`from_fd`](Self::from_fd), for memory that was allocated for one buffer or image with
    /// `VkMemoryDedicatedAllocateInfo`.
    ///
    /// # Errors
    ///
    /// The same as for `from_fd`.
    ///
    /// # Safety
    ///
    /// The same as for `from_fd`, except that the allocation must be dedicated.
    pub unsafe fn from_dedicated_fd(device: &Device, file: OwnedFd, bytes: usize) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        unsafe { import_memory(device, file, bytes, sys::CUDA_EXTERNAL_MEMORY_DEDICATED) }
    }
}

impl TimelineSemaphore {
    /// Imports a timeline semaphore from the opaque file descriptor that `vkGetSemaphoreFdKHR`
    /// gave. Does not block. Vulkan may destroy its own handle at any time.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the driver does not accept the
    /// descriptor. After any error, the descriptor is closed.
    ///
    /// # Safety
    ///
    /// If `file` is an exported semaphore, it must be a timeline semaphore of `device`. As Vulkan
    /// requires, each signal from either side must raise its value.
    #[doc(alias = "cuImportExternalSemaphore")]
    #[doc(alias = "cudaImportExternalSemaphore")]
    pub unsafe fn from_fd(device: &Device, file: OwnedFd) -> Result<Self> {
        let kind = SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD;
        // SAFETY: the caller promises that the semaphore is of this kind.
        unsafe { import_semaphore(device, file, kind) }.map(Self)
    }
}

impl BinarySemaphore {
    /// As [`TimelineSemaphore::from_fd`], for a binary semaphore.
    ///
    /// # Errors
    ///
    /// The same as for `TimelineSemaphore::from_fd`.
    ///
    /// # Safety
    ///
    /// If `file` is an exported semaphore, it must be a binary semaphore of `device`. As Vulkan
    /// requires, signals and waits must alternate, and each wait must be queued after its signal.
    pub unsafe fn from_fd(device: &Device, file: OwnedFd) -> Result<Self> {
        let kind = SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD;
        // SAFETY: the caller promises that the semaphore is of this kind.
        unsafe { import_semaphore(device, file, kind) }.map(Self)
    }
}

/// # Safety
///
/// As for [`ExternalMemory::from_fd`]. `flags` must say whether the allocation is dedicated.
unsafe fn import_memory(
    device: &Device,
    file: OwnedFd,
    bytes: usize,
    flags: u32,
) -> Result<ExternalMemory> {
    ensure(bytes > 0, || "external memory must have at least one byte".into())?;
    let mut description = sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
        type_: MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
        size: bytes as u64,
        flags,
        ..Default::default()
    };
    description.handle.fd = file.as_raw_fd();
    // SAFETY: both pointers come from references, and the caller vouches for the description.
    let import = |raw: &mut _| unsafe { sys::cuImportExternalMemory(raw, &description) };
    let veto = CheckpointVeto::for_sharing();
    // Although `cuda.h` says otherwise, the driver closes a file that it does not recognise.
    let raw = hand_over(device, file, import, is_unrecognised_file)
        .map_err(|error| error.context(format!("importing {bytes} bytes on {device:?}")))?;
    // SAFETY: the driver has just imported that many bytes in the device's context.
    Ok(unsafe { ExternalMemory::new(device, raw, bytes, veto) })
}

/// # Safety
///
/// If `file` is an exported semaphore, it must be of this `kind`, and belong to `device`.
unsafe fn import_semaphore(
    device: &Device,
    file: OwnedFd,
    kind: SemaphoreType,
) -> Result<Semaphore> {
    let mut description =
        sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC { type_: kind, ..Default::default() };
    description.handle.fd = file.as_raw_fd();
    // SAFETY: both pointers come from references, and the caller vouches for the description.
    let import = |raw: &mut _| unsafe { sys::cuImportExternalSemaphore(raw, &description) };
    let veto = CheckpointVeto::for_sharing();
    let raw = hand_over(device, file, import, |_| false)
        .map_err(|error| error.context(format!("importing a semaphore on {device:?}")))?;
    // SAFETY: the driver has just imported the semaphore in the device's context.
    Ok(unsafe { Semaphore::new(device, raw, veto) })
}

/// Calls `import`, and returns the handle that it makes from `file`. The driver closes the
/// descriptor if the import succeeds, and after the errors that `closes_file` selects. Otherwise
/// this closes it.
fn hand_over<H>(
    device: &Device,
    file: OwnedFd,
    import: impl FnOnce(&mut *mut H) -> Result<()>,
    closes_file: fn(&Error) -> bool,
) -> Result<*mut H> {
    let identity = os::file_identity(file.as_raw_fd());
    let mut raw = ptr::null_mut();
    let imported = device.enter(|| {
        let imported = import(&mut raw);
        let is_closed = imported.as_ref().map_or_else(closes_file, |()| true);
        // The driver might close it after other errors too, and the number may be in use again.
        if is_closed || os::file_identity(file.as_raw_fd()) != identity {
            mem::forget(file);
        }
        imported
    });
    match imported {
        Ok(()) => Ok(raw),
        Err(error) if is_unrecognised_file(&error) && error.kind() != ErrorKind::ContextDead => {
            let meaning = "the file is not an opaque descriptor of such an object on this device";
            Err(error.explained(ErrorKind::InvalidArgument, meaning))
        }
        Err(error) => Err(error),
    }
}

/// Whether `error` is the driver's answer to a file that it does not recognise. It has no code of
/// its own for that.
fn is_unrecognised_file(error: &Error) -> bool {
    error.code() == Some(sys::CUresult::CUDA_ERROR_UNKNOWN.0)
}
