//! The calls that advise on, prefetch and discard managed memory.
//!
//! The simulator has no pages to move. So advice and prefetches are only recorded, for the whole
//! allocation, and can be read back.

use std::ffi::c_void;

use cuda_sys::driver::{
    CUmem_advise as Advice, CUmem_range_attribute as Attribute, CUmemAttach_flags as Attach,
    CUmemLocation, CUmemLocationType, CUstream,
};

use super::arguments::{array, output};
use super::entry::exports;
use super::locations::parse_location;
use crate::memory::{Location, ManagedHints, MemoryKind};
use crate::ptx::{Access, POISON};
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Action, StreamKind, Work, World};

/// The numbers that stand for the host and for no location, in place of a device's ordinal.
const CU_DEVICE_CPU: i32 = -1;
const CU_DEVICE_INVALID: i32 = -2;

exports!(
    /// The device can always access managed memory, so an attachment has no effect.
    fn cuStreamAttachMemAsync(world: _, stream: CUstream, address: u64, len: usize, flags: u32) {
        let stream = world.resolve_stream(stream.addr())?;
        world.check_not_captured(stream)?;
        ensure(match Attach(flags) {
            Attach::CU_MEM_ATTACH_GLOBAL | Attach::CU_MEM_ATTACH_HOST => true,
            Attach::CU_MEM_ATTACH_SINGLE => world.streams[stream].kind != StreamKind::Legacy,
            _ => false,
        })?;
        let mapping = world.space.find(address).ok_or(INVALID_VALUE)?;
        let is_whole = address == mapping.range.start && (len == 0 || len == mapping.backing.len);
        ensure(is_whole && matches!(mapping.kind, MemoryKind::Managed(_)))
    }

    fn cuMemAdvise_v2(world: _, address: u64, len: usize, advice: Advice, location: CUmemLocation) {
        let is_numa_node = location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA;
        // An invalid location is an error only for the advice that uses it.
        let location = parse_location(world, location);
        let hints = hints(world, address, len)?;
        match advice {
            Advice::CU_MEM_ADVISE_SET_READ_MOSTLY => hints.is_read_mostly = true,
            Advice::CU_MEM_ADVISE_UNSET_READ_MOSTLY => hints.is_read_mostly = false,
            Advice::CU_MEM_ADVISE_SET_PREFERRED_LOCATION => hints.preferred = Some(location?),
            Advice::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => hints.preferred = None,
            Advice::CU_MEM_ADVISE_SET_ACCESSED_BY if !is_numa_node => {
                hints.accessed_by.push(location?)
            }
            Advice::CU_MEM_ADVISE_UNSET_ACCESSED_BY if !is_numa_node => {
                let location = location?;
                hints.accessed_by.retain(|&known| known != location);
            }
            _ => return Err(INVALID_VALUE.into()),
        }
        Ok(())
    }

    fn cuMemPrefetchAsync_v2(
        world: _,
        address: u64,
        len: usize,
        to: CUmemLocation,
        flags: u32,
        stream: CUstream,
    ) {
        let stream = world.resolve_stream(stream.addr())?;
        let location = parse_location(world, to)?;
        ensure(flags == 0)?;
        hints(world, address, len)?.prefetched = Some(location);
        world.submit(stream, Work::new("a prefetch", Action::Nothing))
    }

    /// Discarded memory is filled with the poison byte.
    fn cuMemDiscardBatchAsync(
        world: _,
        addresses: *mut u64,
        lens: *mut usize,
        count: usize,
        flags: u64,
        stream: CUstream,
    ) {
        let stream = world.resolve_stream(stream.addr())?;
        let ranges = array(addresses, count)?.iter().zip(array(lens, count)?);
        ensure(flags == 0 && count > 0)?;
        for (&address, &len) in ranges.clone() {
            hints(world, address, len)?;
        }
        for (&to, &len) in ranges {
            let poison = Action::Fill { to, pattern: vec![POISON], len };
            world.submit(stream, Work::new(format!("a discard of {len} bytes"), poison))?;
        }
        Ok(())
    }

    fn cuMemRangeGetAttribute(
        world: _,
        value: *mut c_void,
        size: usize,
        which: Attribute,
        address: u64,
        len: usize,
    ) {
        world.current_context()?;
        let answer = attribute(hints(world, address, len)?, which)?;
        if size != size_of::<i32>() {
            return Err(Failure::not_modelled("an answer that is not a single number"));
        }
        output(value.cast())?.set(answer)
    }
);

/// Returns the hints of the managed allocation that holds a range. Fails for any other memory.
fn hints(world: &mut World, address: u64, len: usize) -> Status<&mut ManagedHints> {
    ensure(len > 0 && !world.space.is_pageable(address))?;
    world.space.check_range(address, len, Access::Read)?;
    match world.space.find(address).map(|mapping| &mut mapping.kind) {
        Some(MemoryKind::Managed(hints)) => Ok(hints),
        _ => Err(INVALID_VALUE.into()),
    }
}

fn attribute(hints: &ManagedHints, which: Attribute) -> Status<i32> {
    let number = |location| match location {
        Some(Location::Device(device)) => device as i32,
        Some(Location::Host) => CU_DEVICE_CPU,
        None => CU_DEVICE_INVALID,
    };
    Ok(match which {
        Attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => hints.is_read_mostly.into(),
        Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION => number(hints.preferred),
        Attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => number(hints.accessed_by.first().copied()),
        Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION => number(hints.prefetched),
        _ => return Err(Failure::not_modelled(format!("{which:?}"))),
    })
}
