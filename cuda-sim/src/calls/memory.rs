//! Allocating and freeing device, pinned and managed memory.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::driver::CUresult;

use super::contexts::drain;
use super::{check_flags, offer, out, pools};
use crate::memory::{Backing, Fresh, Kind, Mapping, Steering};
use crate::process::Locked;
use crate::report::{INVALID_VALUE, OUT_OF_MEMORY, Status, ensure};
use crate::world::{Clock, Handle, World};

/// The driver's allocations take up a multiple of this.
const GRANULE: usize = 512;

/// How much of its free memory a strict driver leaves out of its estimate.
const UNREPORTED: usize = 64 << 20;

exports! { w;
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize) => {
        let context = w.current()?;
        let budget = &w.devices[w.contexts[context].device].budget;
        let estimate = budget.free().saturating_sub(if w.is_strict { UNREPORTED } else { 0 });
        offer(free, estimate).and(offer(total, w.machine.memory))
    };
    cuMemAlloc_v2(address: *mut u64, len: usize) => out(address)?.set(allocate(w, len)?);
    cuMemFree_v2(address: u64) => free(w, address);
    cuMemAllocManaged(address: *mut u64, len: usize, flags: u32) => {
        ensure(flags == 1 || flags == 2)?;
        out(address)?.set(allocate_for_host(w, len, Kind::Managed(Steering::default()))?)
    };
    cuMemAllocHost_v2(first: *mut *mut c_void, len: usize)
        => out(first)?.set(pointer(allocate_for_host(w, len, Kind::Pinned)?));
    cuMemHostAlloc(first: *mut *mut c_void, len: usize, flags: u32) => {
        check_flags(flags, 0b111, 0b111)?;
        out(first)?.set(pointer(allocate_for_host(w, len, Kind::Pinned)?))
    };
    cuMemFreeHost(first: *mut c_void) => {
        let fits = |kind: &Kind| matches!(kind, Kind::Pinned | Kind::Managed(_));
        release(w, first.addr() as u64, "cuMemFreeHost", fits)
    };
    cuMemHostRegister_v2(first: *mut c_void, len: usize, flags: u32) => {
        let (context, address) = (begin(w)?, first.expose_provenance() as u64);
        check_flags(flags, 0b1111, 0b11)?;
        check_unregistered(w, address, len)?;
        let backing = Backing::lent(address as usize, len);
        w.space.map(address, backing, Kind::Registered, Some(context), u64::MAX);
        Ok(())
    };
    cuMemHostUnregister(first: *mut c_void) => unregister(w, first.addr() as u64);
    cuMemHostGetDevicePointer_v2(address: *mut u64, first: *mut c_void, flags: u32) => {
        w.current()?;
        let mapping = w.space.find(first.addr() as u64).ok_or(INVALID_VALUE)?;
        ensure(flags == 0 && mapping.is_on_host())?;
        out(address)?.set(first.addr() as u64)
    };
}

fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// The context for a call that allocates or frees at once.
pub(super) fn begin(world: &mut World) -> Status<Handle> {
    let context = world.current()?;
    world.refuse_unsafe().map(|()| context)
}

fn allocate(world: &mut World, len: usize) -> Status<u64> {
    let context = begin(world)?;
    ensure(len > 0)?;
    let device = world.contexts[context].device;
    let charge = world.devices[device]
        .budget
        .charge(len.checked_next_multiple_of(GRANULE).ok_or(OUT_OF_MEMORY)?)?;
    world.space.add(
        Backing::for_device(len, Fresh::Poison, Some(charge))?,
        Kind::Device,
        Some(context),
        1 << device,
    )
}

fn allocate_for_host(world: &mut World, len: usize, kind: Kind) -> Status<u64> {
    let context = begin(world)?;
    if len == 0 { Ok(0) } else { world.space.add_for_host(len, kind, context) }
}

fn check_unregistered(world: &mut World, address: u64, len: usize) -> Status {
    let range = address..address.checked_add(len as u64).ok_or(INVALID_VALUE)?;
    let is_other = |mapping: &mut Mapping| !matches!(mapping.kind, Kind::Registered);
    ensure(len > 0 && !world.space.find(address).is_some_and(is_other))?;
    if !world.space.is_vacant(&range) {
        return Err(CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED.into());
    }
    ensure(world.space.is_pageable(address))
}

fn unregister(world: &mut Locked, address: u64) -> Status {
    if world.space.is_pageable(address) {
        return Err(CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED.into());
    }
    release(world, address, "cuMemHostUnregister", |kind| matches!(kind, Kind::Registered))
}

fn free(world: &mut Locked, address: u64) -> Status {
    if !world.space.find(address).is_some_and(|mapping| matches!(mapping.kind, Kind::Pooled(_))) {
        return release(world, address, "cuMemFree", |kind| {
            matches!(kind, Kind::Device | Kind::Managed(_))
        });
    }
    // For pooled memory it waits for nothing.
    begin(world)?;
    pools::give_back(world, address)?;
    unmap(world, address, "cuMemFree");
    Ok(())
}

/// The mapping that starts at `address`, for a call that frees it.
pub(super) fn allocation(world: &mut World, address: u64) -> Status<&mut Mapping> {
    if world.space.find(address).is_none() {
        return Err(world.space.stray(INVALID_VALUE, &format!("frees {address:#x}"), address));
    }
    let mapping = world.space.find(address).filter(|mapping| mapping.range.start == address);
    Ok(mapping.ok_or(INVALID_VALUE)?)
}

/// Frees an allocation of a kind that `fits`, once its context's work has finished.
fn release(world: &mut Locked, address: u64, by: &'static str, fits: fn(&Kind) -> bool) -> Status {
    begin(world)?;
    if address == 0 {
        return Ok(());
    }
    let mapping = allocation(world, address)?;
    let context = mapping.context.filter(|_| fits(&mapping.kind)).ok_or(INVALID_VALUE)?;
    drain(world, context);
    allocation(world, address)?;
    let serial = world.next_serial();
    world.space.remove(address, by, serial);
    Ok(())
}

/// Removes a mapping at once. Work that has used it must be known to have finished.
pub(super) fn unmap(world: &mut World, address: u64, by: &'static str) {
    let serial = world.next_serial();
    let removed = world.space.remove(address, by, serial);
    world.check_removal(by, removed, &Clock::of_host(serial));
}
