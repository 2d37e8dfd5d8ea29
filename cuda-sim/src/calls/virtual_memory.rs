//! Address reservations, physical device memory, and mappings between them.

use cuda_sys::driver::{
    CUmemAccess_flags as Grant, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationProp, CUmemAllocationType, CUmemLocation, CUmemLocationType, CUresult,
};

use super::{array, memory, out};
use crate::memory::{Backing, Fresh, Kind};
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Handle, World};

const GRANULARITY: usize = 2 << 20;

exports! { w;
    cuMemGetAllocationGranularity(
        bytes: *mut usize, properties: *const CUmemAllocationProp,
        _which: CUmemAllocationGranularity_flags,
    )
        => out(bytes)?.set(device_of(w, &array(properties, 1)?[0]).map(|_| GRANULARITY)?);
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

pub(super) fn device_at(world: &World, location: CUmemLocation) -> Status<usize> {
    match location.type_ {
        CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE => world.device(location.id),
        CUmemLocationType::CU_MEM_LOCATION_TYPE_INVALID => Err(INVALID_VALUE.into()),
        _ => Err(Failure::not_modelled("is given a location on the host, which is")),
    }
}

fn device_of(world: &World, properties: &CUmemAllocationProp) -> Status<usize> {
    ensure(properties.type_ == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
    if properties.requestedHandleTypes.0 != 0 {
        return Err(Failure::not_modelled("is asked for shareable memory, which is"));
    }
    device_at(world, properties.location)
}

fn free_reservation(world: &mut World, address: u64, len: usize) -> Status {
    let range = address..address.saturating_add(len as u64);
    ensure(world.space.is_vacant(&range) && world.space.reservation(address) == Some(range))?;
    world.space.release_reservation(address);
    Ok(())
}

fn create(world: &mut World, len: usize, properties: &CUmemAllocationProp) -> Status<Handle> {
    let charge = world.devices[device_of(world, properties)?].budget.charge(len)?;
    Ok(world.physical.add(Backing::for_device(len, Fresh::Poison, Some(charge))?))
}

fn map(world: &mut World, address: u64, len: usize, offset: usize, handle: Handle) -> Status {
    let backing = world.physical.get(handle).map_err(as_invalid_value)?.clone();
    ensure(is_whole(len) && address.is_multiple_of(GRANULARITY as u64))?;
    if offset != 0 || len != backing.len {
        return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED.into());
    }
    let range = address..address.saturating_add(len as u64);
    let reservation = world.space.reservation(address).ok_or(INVALID_VALUE)?;
    ensure(range.end <= reservation.end && world.space.is_vacant(&range))?;
    world.space.map(address, backing, Kind::Virtual, None, 0);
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

fn set_access(world: &mut World, address: u64, len: usize, grants: &[CUmemAccessDesc]) -> Status {
    let devices =
        grants.iter().map(|grant| device_at(world, grant.location)).collect::<Status<Vec<_>>>()?;
    ensure(!grants.is_empty() && grants.iter().all(|grant| matches!(grant.flags.0, 0 | 1 | 3)))?;
    for start in mapped(world, address, len)? {
        let mapping = memory::allocation(world, start)?;
        for (grant, device) in grants.iter().zip(&devices) {
            let with =
                |bits: u64, is_set: bool| bits & !(1 << device) | u64::from(is_set) << device;
            mapping.readers =
                with(mapping.readers, grant.flags != Grant::CU_MEM_ACCESS_FLAGS_PROT_NONE);
            mapping.writers =
                with(mapping.writers, grant.flags == Grant::CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        }
    }
    Ok(())
}
