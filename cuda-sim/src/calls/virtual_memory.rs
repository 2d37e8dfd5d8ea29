//! Address reservations, physical memory, and mappings between them.

use std::sync::Arc;

use cuda_sys::driver::{
    CUmemAccess_flags as Grant, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationProp, CUmemAllocationType, CUmemLocation, CUmemLocationType, CUresult,
};
use cuda_sys::ext::location_id;

use super::{array, memory, out, sharing};
use crate::memory::{Backing, Fresh, Home, Kind, Purpose, SharedFile};
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Handle, Physical, World};

const GRANULARITY: usize = 2 << 20;

exports! { w;
    cuMemGetAllocationGranularity(
        bytes: *mut usize, properties: *const CUmemAllocationProp,
        _which: CUmemAllocationGranularity_flags,
    )
        => out(bytes)?.set(home_of(w, &array(properties, 1)?[0]).map(|_| GRANULARITY)?);
    // The address is only a hint.
    cuMemAddressReserve(address: *mut u64, len: usize, align: usize, _hint: u64, flags: u64) => {
        ensure(is_whole(len) && flags == 0 && (align == 0 || align.is_power_of_two()))?;
        out(address)?.set(w.space.take(len, align.max(GRANULARITY) as u64, true)?)
    };
    cuMemAddressFree(address: u64, len: usize) => free_reservation(w, address, len);
    cuMemCreate(
        handle: *mut u64, len: usize, properties: *const CUmemAllocationProp, flags: u64,
    ) => {
        ensure(is_whole(len) && flags == 0)?;
        out(handle)?.set(create(w, len, &array(properties, 1)?[0])? as u64)
    };
    cuMemRelease(handle: u64)
        => w.physical.remove(handle as Handle).map(drop).map_err(as_invalid_value);
    cuMemMap(address: u64, len: usize, offset: usize, handle: u64, flags: u64)
        => ensure(flags == 0).and_then(|()| map(w, address, len, offset, handle as Handle));
    cuMemUnmap(address: u64, len: usize) => {
        mapped(w, address, len)?.into_iter().for_each(|at| memory::unmap(w, at, "cuMemUnmap"));
        Ok(())
    };
    cuMemSetAccess(address: u64, len: usize, grants: *const CUmemAccessDesc, count: usize)
        => set_access(w, address, len, array(grants, count)?);
}

fn is_whole(len: usize) -> bool {
    len > 0 && len.is_multiple_of(GRANULARITY)
}

/// A handle of physical memory is a number, so the driver calls a bad one a bad value.
fn as_invalid_value(failure: Failure) -> Failure {
    Failure { code: INVALID_VALUE, ..failure }
}

pub(super) fn physical(world: &mut World, handle: Handle) -> Status<&mut Physical> {
    world.physical.get(handle).map_err(as_invalid_value)
}

pub(super) fn add_physical(world: &mut World, backing: Arc<Backing>, is_shareable: bool) -> Handle {
    world.physical.add(Physical { backing, is_shareable, allows_rdma: false })
}

/// The host has one node.
pub(super) fn home_at(world: &World, location: CUmemLocation) -> Status<Home> {
    match location.type_ {
        CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE => {
            world.device(location_id(location)).map(Home::Device)
        }
        CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA if location_id(location) != 0 => {
            Err(INVALID_VALUE.into())
        }
        CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST
        | CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA
        | CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => Ok(Home::Host),
        _ => Err(INVALID_VALUE.into()),
    }
}

/// The home of new physical memory or of a new pool, with the file that it needs.
pub(super) fn new_home(
    world: &World,
    location: CUmemLocation,
    is_shareable: bool,
    purpose: Purpose,
) -> Status<(Home, Option<Arc<SharedFile>>)> {
    let home = home_at(world, location)?;
    ensure(match location.type_ {
        CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST => {
            !is_shareable && world.machine.driver_version >= 13_000
        }
        other => other != CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT,
    })?;
    let file = (is_shareable || home == Home::Host).then(|| SharedFile::create(purpose, home));
    Ok((home, file.transpose()?))
}

fn home_of(world: &World, properties: &CUmemAllocationProp) -> Status<Home> {
    ensure(properties.type_ == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
    home_at(world, properties.location)
}

fn free_reservation(world: &mut World, address: u64, len: usize) -> Status {
    let range = address..address.saturating_add(len as u64);
    ensure(world.space.is_vacant(&range) && world.space.reservation(address) == Some(range))?;
    world.space.release_reservation(address);
    Ok(())
}

fn create(world: &mut World, len: usize, properties: &CUmemAllocationProp) -> Status<Handle> {
    let charge = Some(world.budget(home_of(world, properties)?)?.charge(len)?);
    let is_shareable = sharing::is_shareable(properties.requestedHandleTypes)?;
    let backing = match new_home(world, properties.location, is_shareable, Purpose::Physical)? {
        (_, Some(shared)) => Backing::in_file(&shared, shared.append(len)?, len, charge, false)?,
        (_, None) => Backing::for_device(len, Fresh::Poison, charge)?,
    };
    let handle = add_physical(world, backing, is_shareable);
    world.physical[handle].allows_rdma = properties.allocFlags.gpuDirectRDMACapable != 0;
    Ok(handle)
}

fn map(world: &mut World, address: u64, len: usize, offset: usize, handle: Handle) -> Status {
    let backing = physical(world, handle)?.backing.clone();
    ensure(is_whole(len) && address.is_multiple_of(GRANULARITY as u64))?;
    if offset != 0 || len != backing.len {
        return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED.into());
    }
    let range = address..address.saturating_add(len as u64);
    let reservation = world.space.reservation(address).ok_or(INVALID_VALUE)?;
    ensure(range.end <= reservation.end && world.space.is_vacant(&range))?;
    world.space.map(address, backing, Kind::Virtual, None, 0);
    memory::allocation(world, address)?.allows_rdma = world.physical[handle].allows_rdma;
    Ok(())
}

/// The starts of the mappings that make up a range exactly.
fn mapped(world: &mut World, address: u64, len: usize) -> Status<Vec<u64>> {
    let (mut starts, mut at, end) = (Vec::new(), address, address.saturating_add(len as u64));
    while at < end {
        let mapping = world.space.find(at).ok_or(INVALID_VALUE)?;
        ensure(matches!(mapping.kind, Kind::Virtual) && mapping.range.start == at)?;
        starts.push(at);
        at = mapping.range.end;
    }
    ensure(len > 0 && at == end).map(|()| starts)
}

/// Each grant's flags, and whom they are for.
pub(super) fn grantees(world: &World, grants: &[CUmemAccessDesc]) -> Status<Vec<(Home, Grant)>> {
    ensure(!grants.is_empty() && grants.iter().all(|grant| matches!(grant.flags.0, 0 | 1 | 3)))?;
    grants.iter().map(|grant| Ok((home_at(world, grant.location)?, grant.flags))).collect()
}

pub(super) fn with_bit(bits: u64, device: usize, is_set: bool) -> u64 {
    bits & !(1 << device) | u64::from(is_set) << device
}

fn set_access(world: &mut World, address: u64, len: usize, grants: &[CUmemAccessDesc]) -> Status {
    let grants = grantees(world, grants)?;
    for start in mapped(world, address, len)? {
        let mapping = memory::allocation(world, start)?;
        for &(home, flags) in &grants {
            let may_read = flags != Grant::CU_MEM_ACCESS_FLAGS_PROT_NONE;
            mapping.was_last_granted_to_host = home == Home::Host;
            let Home::Device(device) = home else {
                mapping.set_host_access(may_read)?;
                continue;
            };
            let may_write = flags == Grant::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
            mapping.readers = with_bit(mapping.readers, device, may_read);
            mapping.writers = with_bit(mapping.writers, device, may_write);
        }
    }
    Ok(())
}
