//! The driver's stream-ordered pools.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use cuda_sys::driver::{
    CUmemAccess_flags as Grant, CUmemAccessDesc, CUmemAllocationType, CUmemLocation,
    CUmemPool_attribute as Attribute, CUmemPoolProps, CUmemoryPool, CUstream,
};

use super::memory::allocation;
use super::virtual_memory::{grantees, home_at, new_home, with_bit};
use super::{array, out, sharing};
use crate::ReportKind;
use crate::memory::{Backing, Fresh, Home, Kind, Pool, Purpose};
use crate::process::lock;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Action, Handle, World};

exports! { w;
    cuDeviceGetDefaultMemPool(pool: *mut CUmemoryPool, device: i32)
        => out(pool)?.set_handle(w.devices[w.device(device)?].pool);
    cuDeviceGetMemPool(pool: *mut CUmemoryPool, device: i32)
        => out(pool)?.set_handle(w.devices[w.device(device)?].pool);
    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps)
        => out(pool)?.set_handle(create(w, &array(properties, 1)?[0])?);
    cuMemPoolDestroy(pool: CUmemoryPool) => {
        ensure(w.devices.iter().all(|device| device.pool != pool.addr()))?;
        let mut accounts = lock(w.pools.get(pool.addr())?);
        accounts.handles -= 1;
        let is_gone = accounts.handles == 0;
        drop(accounts);
        if is_gone { w.pools.remove(pool.addr()).map(drop) } else { Ok(()) }
    };
    cuMemPoolSetAccess(pool: CUmemoryPool, grants: *const CUmemAccessDesc, count: usize)
        => set_access(w, pool.addr(), array(grants, count)?);
    cuMemPoolGetAccess(flags: *mut Grant, pool: CUmemoryPool, location: *mut CUmemLocation) => {
        let asker = home_at(w, array(location, 1)?[0])?;
        out(flags)?.set(access(&lock(w.pools.get(pool.addr())?), asker))
    };
    cuMemPoolTrimTo(pool: CUmemoryPool, bytes: usize)
        => w.pools.get(pool.addr()).map(|pool| lock(pool).trim_to(bytes));
    cuMemPoolGetAttribute(pool: CUmemoryPool, which: Attribute, value: *mut c_void)
        => out(value.cast())?.set(attribute(&lock(w.pools.get(pool.addr())?), which)?);
    cuMemPoolSetAttribute(pool: CUmemoryPool, which: Attribute, value: *mut c_void) => {
        let mut pool = lock(w.pools.get(pool.addr())?);
        // Those that are modelled are the ones of 64 bits.
        attribute(&pool, which)?;
        set_attribute(&mut pool, which, array(value.cast(), 1)?[0])
    };
    cuMemAllocAsync(address: *mut u64, len: usize, stream: CUstream)
        => out(address)?.set(allocate(w, len, None, stream.addr())?);
    cuMemAllocFromPoolAsync(address: *mut u64, len: usize, pool: CUmemoryPool, stream: CUstream)
        => out(address)?.set(allocate(w, len, Some(pool.addr()), stream.addr())?);
    cuMemFreeAsync(address: u64, stream: CUstream) => free(w, address, stream.addr());
}

fn create(world: &mut World, properties: &CUmemPoolProps) -> Status<Handle> {
    ensure(properties.allocType != CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_INVALID)?;
    if properties.allocType != CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED {
        return Err(Failure::not_modelled("is asked for a managed pool, which is"));
    }
    let is_shareable = sharing::is_shareable(properties.handleTypes)?;
    let (home, file) = new_home(world, properties.location, is_shareable, Purpose::Pool)?;
    let limit = if properties.maxSize == 0 { usize::MAX } else { properties.maxSize };
    let pool = Pool::new(home, world.budget(home)?, limit);
    let mut accounts = lock(&pool);
    (accounts.file, accounts.is_shareable) = (file, is_shareable);
    drop(accounts);
    Ok(world.pools.add(pool))
}

fn access(pool: &Pool, asker: Home) -> Grant {
    let reaches = match asker {
        Home::Device(device) => pool.access >> device & 1 == 1,
        Home::Host => pool.home == Home::Host,
    };
    if reaches {
        Grant::CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    } else {
        Grant::CU_MEM_ACCESS_FLAGS_PROT_NONE
    }
}

fn set_access(world: &mut World, pool: Handle, grants: &[CUmemAccessDesc]) -> Status {
    let (grants, pool) = (grantees(world, grants)?, world.pools.get(pool)?.clone());
    let mut access = lock(&pool).access;
    for (home, flags) in grants {
        let (Home::Device(device), 0 | 3) = (home, flags.0) else {
            return Err(Failure::not_modelled("is given the host or read-only access, which is"));
        };
        access = with_bit(access, device, flags.0 != 0);
    }
    lock(&pool).access = access;
    world
        .space
        .of_pool(&pool)
        .for_each(|mapping| (mapping.readers, mapping.writers) = (access, access));
    Ok(())
}

fn attribute(pool: &Pool, which: Attribute) -> Status<u64> {
    Ok(match which {
        Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.release_threshold,
        Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.reserved() as u64,
        Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => pool.most_reserved as u64,
        Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used as u64,
        Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH => pool.most_used as u64,
        _ => return Err(Failure::not_modelled(&format!("is given {which:?}, which is"))),
    })
}

fn set_attribute(pool: &mut Pool, which: Attribute, value: u64) -> Status {
    match (which, value) {
        (Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, _) => pool.release_threshold = value,
        (Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0) => pool.most_reserved = 0,
        (Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0) => pool.most_used = 0,
        _ => return Err(INVALID_VALUE.into()),
    }
    Ok(())
}

/// What the driver does whenever the host has waited.
pub(super) fn release_beyond_thresholds(world: &World) {
    for mut pool in world.pools.iter().map(|(_, pool)| lock(pool)) {
        let threshold = pool.release_threshold as usize;
        pool.trim_to(threshold);
    }
}

/// The stream that `handle` means, and its queue.
fn uncaptured(world: &mut World, handle: Handle) -> Status<(Handle, u64)> {
    let stream = world.stream(handle)?;
    match world.captured(stream)? {
        Some(_) => Err(Failure::not_modelled("is captured, and memory in graphs is")),
        None => Ok((stream, world.ordered_queue(stream)?)),
    }
}

fn allocate(world: &mut World, len: usize, pool: Option<Handle>, stream: Handle) -> Status<u64> {
    let (stream, queue) = uncaptured(world, stream)?;
    let own = world.devices[world.contexts[world.streams[stream].context].device].pool;
    let pool = world.pools.get(pool.unwrap_or(own))?.clone();
    if len == 0 {
        return Ok(0);
    }
    lock(&pool).take(len)?;
    let backing = match lock(&pool).file.clone() {
        Some(shared) => {
            shared.append(len).and_then(|offset| Backing::in_file(&shared, offset, len, None, true))
        }
        None => Backing::for_device(len, Fresh::Poison, None),
    };
    let placed = backing.and_then(|backing| place(world, &pool, backing));
    let address = placed.inspect_err(|_| lock(&pool).used -= len)?;
    let birth = world.enqueue(queue, "its allocation".into(), Action::Nothing);
    allocation(world, address)?.birth = Some(birth);
    Ok(address)
}

/// Gives an allocation of `pool` its address.
pub(super) fn place(
    world: &mut World,
    pool: &Arc<Mutex<Pool>>,
    backing: Arc<Backing>,
) -> Status<u64> {
    let (is_on_host, access) = (backing.is_on_host(), lock(pool).access);
    let address = world.space.add(backing, Kind::Pooled(pool.clone()), None, access)?;
    let opened = allocation(world, address)?.set_host_access(is_on_host);
    opened.inspect_err(|_| _ = world.space.remove(address, "its failure", 0)).map(|()| address)
}

fn free(world: &mut World, address: u64, stream: Handle) -> Status {
    let (_, queue) = uncaptured(world, stream)?;
    if address != 0 {
        give_back(world, address)?;
        world.enqueue(queue, "cuMemFreeAsync".into(), Action::Free(address));
    }
    Ok(())
}

/// Marks an allocation as freed, and lets its pool count on the room.
pub(super) fn give_back(world: &mut World, address: u64) -> Status {
    let mapping = allocation(world, address)?;
    match &mapping.kind {
        Kind::Pooled(pool) if lock(pool).is_imported => {}
        Kind::Pooled(pool) => lock(pool).used -= (mapping.range.end - address) as usize,
        Kind::Device => {}
        Kind::Returning => {
            let message = format!("frees {mapping}, whose free is queued already");
            return Err(Failure::new(INVALID_VALUE, ReportKind::UseAfterFree, message));
        }
        _ => return Err(INVALID_VALUE.into()),
    }
    mapping.kind = Kind::Returning;
    Ok(())
}
