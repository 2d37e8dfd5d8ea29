//! Exporting and importing allocations of the driver's pools.

use std::collections::BTreeMap;
use std::{mem, ptr};

use cuda_driver::ext::base::{CheckpointVeto, Handle, invalid};
use cuda_driver::ext::device::{enter, full_access};
use cuda_driver::{Device, Location, MemoryKind, Result, ext};
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};

use super::format::{Extent, Residence, Source, Subject, process_token};
use super::handles::{HandleRef, Handles};
use super::import::Import;
use crate::resource::MemoryResource;
use crate::resources::ShareableAllocation;

/// Identifies an allocation among those of all processes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AllocationId {
    pub(super) process: u64,
    pub(super) serial: u64,
}

/// The allocations of other processes that are open in this process.
///
/// The driver can import an allocation only once in a process: a second import either fails, or is
/// closed together with the first. So all users share one import.
static IMPORTED: Mutex<BTreeMap<AllocationId, Imported>, { rank::IMPORTED_BUFFERS }> =
    Mutex::new(BTreeMap::new());

/// An imported pool, and one allocation of it.
struct Imported {
    device: Device,
    pool: Handle<sys::CUmemoryPool>,
    is_on_host: bool,
    /// The allocation's address, which is 0 until the allocation has been imported.
    address: u64,
    size: u64,
    /// How many [`ImportUser`]s refer to this import.
    users: usize,
    veto: CheckpointVeto,
}

/// Exports the `bytes` at `address`, which lie in `allocation`, and that allocation's pool.
pub(super) fn export(
    allocation: ShareableAllocation,
    address: u64,
    bytes: u64,
) -> Result<(Subject, Handles)> {
    let ShareableAllocation { pool, base, serial, .. } = allocation;
    let device = pool.device();
    let mut handles = Handles::default();
    // SAFETY: the pool is live, and the driver writes a new handle.
    unsafe {
        handles.add(device, pool.sharing(), |place, type_| {
            sys::cuMemPoolExportToShareableHandle(place, pool.as_raw(), type_, 0)
        })
    }?;
    let mut data = sys::CUmemPoolPtrExportData { reserved: [0; 64] };
    // SAFETY: `base` is a live allocation, and `data` is valid for a write.
    enter(device, || unsafe { sys::cuMemPoolExportPointer(&mut data, base) })?;

    let residence = match pool.kind() {
        MemoryKind::Device => Residence::Device(device.properties().uuid),
        _ => Residence::Host(0),
    };
    let extent = Extent { residence, offset: address - base, bytes };
    let source = Source::Pool { serial, export_data: bytemuck::cast(data.reserved) };
    Ok((Subject::Memory(extent, source), handles))
}

/// Opens an allocation for `device`. `handle` is that of the allocation's pool.
///
/// # Safety
///
/// The arguments must come from a descriptor that meets the conditions of
/// [`Descriptor::open`](crate::Descriptor::open).
pub(super) unsafe fn import(
    device: &Device,
    residence: Residence,
    id: AllocationId,
    export_data: [u64; 8],
    handle: HandleRef,
) -> Result<Import> {
    if id.process == process_token() {
        return open_own_allocation(device, id.serial);
    }
    let mut all = IMPORTED.lock();
    let mut imported = match all.remove(&id) {
        Some(imported) => imported,
        None => Imported::import_pool(device, residence, handle)?,
    };
    // SAFETY: the caller promises that the allocation is live, and `enter` sets the context.
    let added = enter(device, || unsafe { imported.add_user(device, export_data) });
    let Imported { address, size, users, .. } = imported;
    // If the first user could not be added, `imported` is dropped, which undoes the import.
    if users > 0 {
        all.insert(id, imported);
    }
    added?;
    Ok(Import { address, size, keep_open: Some(Box::new(ImportUser(id))) })
}

/// Opens an allocation of this very process without importing it. An import would return the
/// allocation itself, and closing the import would then free it.
fn open_own_allocation(device: &Device, serial: u64) -> Result<Import> {
    let Some(allocation) = ShareableAllocation::with_serial(serial) else {
        return Err(invalid("the buffer has been freed"));
    };
    allocation.pool.grant_access(device)?;
    Ok(Import { address: allocation.base, size: allocation.size, keep_open: None })
}

impl Imported {
    fn import_pool(device: &Device, residence: Residence, handle: HandleRef) -> Result<Self> {
        let veto = CheckpointVeto::for_sharing();
        let mut pool = ptr::null_mut();
        // SAFETY: `pool` is valid for a write, and the driver checks the handle.
        handle.import(device, |raw, type_| unsafe {
            sys::cuMemPoolImportFromShareableHandle(&mut pool, raw, type_, 0)
        })?;
        Ok(Self {
            device: device.clone(),
            pool: Handle::new(pool),
            is_on_host: matches!(residence, Residence::Host(_)),
            address: 0,
            size: 0,
            users: 0,
            veto,
        })
    }

    /// Gives `device` access to the pool, imports the allocation unless that has been done, and
    /// counts one more user.
    ///
    /// # Safety
    ///
    /// `export_data` must be that of a live allocation of the pool, and the context of `device`
    /// must be current.
    unsafe fn add_user(&mut self, device: &Device, export_data: [u64; 8]) -> Result<()> {
        // No device can reach an imported host pool, whatever access its creator has granted.
        let access = full_access(&Location::Device(device.clone()));
        // SAFETY: the pool is live, and the pointer is to one descriptor.
        unsafe { sys::cuMemPoolSetAccess(self.pool.get(), &access, 1) }?;
        if self.address == 0 {
            let mut data = sys::CUmemPoolPtrExportData { reserved: bytemuck::cast(export_data) };
            let mut address = 0;
            // SAFETY: the pool is live, and the caller promises that the allocation is too.
            unsafe { sys::cuMemPoolImportPointer(&mut address, self.pool.get(), &mut data) }?;
            self.address = address;
            let which = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE;
            // SAFETY: the attribute has 64 bits, as `size` does.
            unsafe { sys::cuPointerGetAttribute((&raw mut self.size).cast(), which, address) }?;
        }
        self.users += 1;
        Ok(())
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        if self.address != 0 {
            // SAFETY: this import owns the address, and each user has waited for its own work.
            ext::device::free(&self.device, || unsafe { sys::cuMemFree_v2(self.address) });
        }
        // An imported host pool is leaked. If it were destroyed, driver 580 would hand out its
        // addresses again with a device's mappings still in them, and the pool or reservation that
        // got those addresses would fail. Its veto on checkpoints has to last as long as it does.
        if self.is_on_host {
            mem::forget(self.veto.clone());
        } else {
            // SAFETY: this import owns the pool's handle, and has freed its only allocation.
            ext::device::free(&self.device, || unsafe { sys::cuMemPoolDestroy(self.pool.get()) });
        }
    }
}

/// One user of an entry in [`IMPORTED`]. Dropping the last user closes the import.
struct ImportUser(AllocationId);

impl Drop for ImportUser {
    fn drop(&mut self) {
        let mut all = IMPORTED.lock();
        let imported = all.get_mut(&self.0).expect("an import is listed while it has users");
        imported.users -= 1;
        if imported.users == 0 {
            all.remove(&self.0);
        }
    }
}
