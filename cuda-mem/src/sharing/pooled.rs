//! Sharing allocations of the driver's pools.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::ptr;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_driver::ext::base::Handle;
use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, Location, MemoryKind, Result, ext};
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};

use super::format::{Extent, Home, Source, Subject, this_process};
use super::{Descriptor, Keep, as_handle, new_file};
use crate::resource::MemoryResource;
use crate::resources::DriverPool;

/// A process, and the serial number of one of its allocations.
type Key = (u64, u64);

/// The live allocations of shareable pools, by address. The driver cannot say where one starts if
/// it is on the host.
static OFFERED: Mutex<BTreeMap<u64, Offered>, { rank::SHAREABLE_BUFFERS }> =
    Mutex::new(BTreeMap::new());

/// The driver opens an allocation once in a process: a second opening fails, or ends with the
/// first.
static IMPORTED: Mutex<BTreeMap<Key, Imported>, { rank::IMPORTED_BUFFERS }> =
    Mutex::new(BTreeMap::new());

#[derive(Clone)]
struct Offered {
    pool: DriverPool,
    size: u64,
    serial: u64,
}

struct Imported {
    device: Device,
    pool: Handle<sys::CUmemoryPool>,
    is_on_host: bool,
    /// 0 until the allocation is open.
    address: u64,
    size: u64,
    openings: usize,
}

/// Notes an allocation of a shareable pool.
pub(crate) fn offer(pool: &DriverPool, base: u64, size: usize) {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let offered =
        Offered { pool: pool.clone(), size: size as u64, serial: SERIAL.fetch_add(1, Relaxed) };
    OFFERED.lock().insert(base, offered);
}

/// Forgets one that is about to be freed.
pub(crate) fn withdraw(base: u64) {
    let _dropped_after_the_lock = OFFERED.lock().remove(&base);
}

pub(super) fn export(address: u64, bytes: usize) -> Result<Descriptor> {
    let found = OFFERED.lock().range(..=address).next_back().map(|(&base, it)| (base, it.clone()));
    let holds = |(base, it): &(u64, Offered)| bytes > 0 && address + bytes as u64 <= base + it.size;
    let Some((base, Offered { pool, serial, .. })) = found.filter(holds) else {
        return Err(invalid(
            "only a buffer that is not empty and lies in a shareable `DriverPool` can be shared",
        ));
    };
    let (device, mut data) = (pool.device(), sys::CUmemPoolPtrExportData { reserved: [0; 64] });
    // SAFETY: the pool and the allocation are live, and each pointer is valid for what is written.
    let file = unsafe {
        let export = |file| {
            sys::cuMemPoolExportToShareableHandle(
                file,
                pool.as_raw(),
                crate::pages::handle_type(true),
                0,
            )
        };
        let file = new_file(device, export)?;
        ext::device::enter(device, || sys::cuMemPoolExportPointer(&mut data, base))
            .map(|()| file)?
    };
    let is_on_device = pool.kind() == MemoryKind::Device;
    let home = if is_on_device { Home::Device(device.properties().uuid) } else { Home::Host(0) };
    let extent = Extent { home, offset: address - base, bytes: bytes as u64 };
    let source = Source::Pool { serial, data: bytemuck::cast(data.reserved) };
    Ok(Descriptor::new(Subject::Memory(extent, source), vec![file]))
}

/// # Safety
///
/// As [`Descriptor::open`].
pub(super) unsafe fn open(
    device: &Device,
    home: Home,
    key: Key,
    data: [u64; 8],
    file: &OwnedFd,
) -> Result<(u64, u64, Keep)> {
    if key.0 == this_process() {
        return open_own(device, key.1);
    }
    let mut all = IMPORTED.lock();
    let mut imported = all.remove(&key).map_or_else(|| Imported::pool(device, home, file), Ok)?;
    // SAFETY: the caller vouches for the data.
    let opened = ext::device::enter(device, || unsafe { imported.open(device, data) });
    let (address, size) = (imported.address, imported.size);
    if imported.openings > 0 {
        all.insert(key, imported);
    }
    opened.map(|()| (address, size, Keep { _opening: Some(Opening(key)), _mappings: vec![] }))
}

/// The driver would give the allocation itself, and closing that would free it.
fn open_own(device: &Device, serial: u64) -> Result<(u64, u64, Keep)> {
    let offered = OFFERED.lock();
    let (&base, own) = (offered.iter().find(|(_, offered)| offered.serial == serial))
        .ok_or_else(|| invalid("the buffer has been freed"))?;
    own.pool.grant_access(device).map(|()| (base, own.size, Keep::default()))
}

impl Imported {
    fn pool(device: &Device, home: Home, file: &OwnedFd) -> Result<Self> {
        let (mut pool, kind) = (ptr::null_mut(), crate::pages::handle_type(true));
        // SAFETY: the pointer is valid for a write, and the driver checks the file.
        ext::device::enter(device, || unsafe {
            sys::cuMemPoolImportFromShareableHandle(&mut pool, as_handle(file), kind, 0)
        })?;
        Ok(Self {
            device: device.clone(),
            pool: Handle::new(pool),
            is_on_host: matches!(home, Home::Host(_)),
            address: 0,
            size: 0,
            openings: 0,
        })
    }

    /// # Safety
    ///
    /// `data` must be that of a live allocation of the pool, and the device's context be current.
    unsafe fn open(&mut self, device: &Device, data: [u64; 8]) -> Result<()> {
        let access = ext::device::full_access(&Location::Device(device.clone()));
        let mut data = sys::CUmemPoolPtrExportData { reserved: bytemuck::cast(data) };
        let size = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE;
        // SAFETY: the pool is live, the pointers are valid, and the caller vouches for the data.
        unsafe {
            // An imported pool on the host is out of every device's reach, whatever its maker did.
            sys::cuMemPoolSetAccess(self.pool.get(), &access, 1)?;
            if self.address == 0 {
                let mut address = 0;
                sys::cuMemPoolImportPointer(&mut address, self.pool.get(), &mut data)?;
                self.address = address;
                sys::cuPointerGetAttribute((&raw mut self.size).cast(), size, address)?;
            }
        }
        self.openings += 1;
        Ok(())
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: both are ours, and each opening has waited for its work.
        unsafe {
            if self.address != 0 {
                ext::device::free(&self.device, || sys::cuMemFree_v2(self.address));
            }
            // Driver 580 would give its addresses out again with a device's mappings left in them,
            // and whatever pool or reservation got those would fail.
            if !self.is_on_host {
                ext::device::free(&self.device, || sys::cuMemPoolDestroy(self.pool.get()));
            }
        }
    }
}

/// Counts as one of an import's openings.
pub(super) struct Opening(Key);

impl Drop for Opening {
    fn drop(&mut self) {
        let mut all = IMPORTED.lock();
        let imported = all.get_mut(&self.0).expect("it stays while it has openings");
        imported.openings -= 1;
        if imported.openings == 0 {
            all.remove(&self.0);
        }
    }
}
