//! Exporting and importing allocations of `cuMemAlloc`, through their IPC handles.
//!
//! A handle names a whole allocation. The driver counts how often a process has opened one, and
//! gives the same address each time.

use cuda_driver::ext::base::{CheckpointVeto, invalid};
use cuda_driver::ext::device::enter;
use cuda_driver::ext::reclaim::{FreedBytes, free_after};
use cuda_driver::{Device, Error, ErrorKind, Pending, Result};
use cuda_sys::driver::{self as sys, CUresult};

use super::format::{Extent, RawHandle, Residence, Source, Subject};
use super::import::Import;

/// Exports the allocation that contains the `bytes` at `address`, which are memory of `device`.
/// Returns `None` if they are not in one allocation of `cuMemAlloc`.
pub(super) fn export(device: &Device, address: u64, bytes: u64) -> Result<Option<Subject>> {
    let Some(handle) = handle_of(device, address)? else { return Ok(None) };
    let (base, size) = range_of(device, address)?;
    let offset = address - base;
    let extent = Extent { residence: Residence::Device(device.properties().uuid), offset, bytes };
    Ok((offset + bytes <= size).then_some(Subject::Memory(extent, Source::Plain { base, handle })))
}

/// Opens an allocation of another process, which must be on `device`.
///
/// # Safety
///
/// `handle` must meet the conditions of [`Descriptor::open`](crate::Descriptor::open).
pub(super) unsafe fn import(device: &Device, handle: RawHandle) -> Result<Import> {
    let handle = sys::CUipcMemHandle { reserved: bytemuck::cast(handle) };
    let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0;
    let veto = CheckpointVeto::for_sharing();
    let mut address = 0;
    // SAFETY: `address` is valid for a write, and the caller promises that the memory is live.
    enter(device, || unsafe { sys::cuIpcOpenMemHandle_v2(&mut address, handle, flags) })
        .map_err(explain_open_error)?;
    let opened = Opened { device: device.clone(), address, veto };

    let mut ordinal = 0i32;
    let which = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    // SAFETY: the attribute is an `int`, as `ordinal` is.
    enter(device, || unsafe {
        sys::cuPointerGetAttribute((&raw mut ordinal).cast(), which, address)
    })?;
    if ordinal as usize != device.ordinal() {
        return Err(invalid(format!(
            "the shared memory is not on {device:?}; open it on device {ordinal}"
        )));
    }
    let (base, size) = range_of(device, address)?;
    Ok(Import { address, size: base + size - address, keep_open: Some(Box::new(opened)) })
}

/// Opens an allocation of this very process, which the driver refuses to import.
pub(super) fn open_own(device: &Device, base: u64, handle: RawHandle) -> Result<Import> {
    // A later allocation at the same address has another handle.
    if handle_of(device, base)? != Some(handle) {
        return Err(invalid("the buffer has been freed"));
    }
    let (_, size) = range_of(device, base)?;
    Ok(Import { address: base, size, keep_open: None })
}

/// Rewords the error of opening the IPC handle of memory or of an event.
pub(super) fn explain_open_error(error: Error) -> Error {
    let is = |code: CUresult| error.code() == Some(code.0);
    let meaning = if is(CUresult::CUDA_ERROR_INVALID_CONTEXT) {
        "a process cannot open its own IPC handle; use the memory or the event itself"
    } else if is(CUresult::CUDA_ERROR_MAP_FAILED) || error.kind() == ErrorKind::InvalidArgument {
        "the IPC handle is damaged, or what it names no longer exists on this machine"
    } else {
        return error;
    };
    error.explained(ErrorKind::InvalidArgument, meaning)
}

/// The handle of the allocation that contains `address`, or `None` if it can have none.
fn handle_of(device: &Device, address: u64) -> Result<Option<RawHandle>> {
    let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
    // SAFETY: `handle` is valid for a write, and the driver checks the address.
    match enter(device, || unsafe { sys::cuIpcGetMemHandle(&mut handle, address) }) {
        Ok(()) => Ok(Some(bytemuck::cast(handle.reserved))),
        Err(error) if error.kind() == ErrorKind::InvalidArgument => Ok(None),
        Err(error) => Err(error),
    }
}

/// The start and the size of the allocation that contains `address`.
fn range_of(device: &Device, address: u64) -> Result<(u64, u64)> {
    let mut base = 0;
    let mut size = 0;
    // SAFETY: both pointers are valid for writes.
    enter(device, || unsafe { sys::cuMemGetAddressRange_v2(&mut base, &mut size, address) })?;
    Ok((base, size as u64))
}

/// One opening of a handle. It must be dropped only after the work that uses it has finished.
struct Opened {
    device: Device,
    address: u64,
    veto: CheckpointVeto,
}

impl Drop for Opened {
    fn drop(&mut self) {
        let address = self.address;
        // Closing waits for the whole device, as `cuMemFree` does.
        // SAFETY: this undoes one opening, which no work uses any more.
        let close = move || unsafe { sys::cuIpcCloseMemHandle(address) };
        let close = self.veto.until(close);
        free_after(&self.device, Pending::default(), FreedBytes::default(), close);
    }
}
