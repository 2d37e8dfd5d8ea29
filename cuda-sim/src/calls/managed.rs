//! Advice, prefetches and discards. Managed memory has no pages to move, so the first two are only
//! noted, for a whole allocation.

use std::ffi::c_void;

use cuda_sys::driver::{
    CUmem_advise as Advice, CUmem_range_attribute as Attribute, CUmemLocation, CUmemLocationType,
    CUstream,
};

use super::virtual_memory::home_at;
use super::{array, out};
use crate::memory::{Home, Kind, Steering};
use crate::ptx::{Access, POISON};
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Action, World};

exports! { w;
    cuMemAdvise_v2(address: u64, len: usize, advice: Advice, location: CUmemLocation)
        => advise(w, address, len, advice, location);
    cuMemPrefetchAsync_v2(
        address: u64, len: usize, to: CUmemLocation, flags: u32, stream: CUstream,
    ) => {
        let (stream, home) = (w.stream(stream.addr())?, home_at(w, to)?);
        ensure(flags == 0)?;
        steering(w, address, len)?.prefetched = Some(home);
        w.submit(stream, "a prefetch", Action::Nothing)
    };
    cuMemDiscardBatchAsync(
        addresses: *mut u64, lens: *mut usize, count: usize, flags: u64, stream: CUstream,
    ) => {
        let stream = w.stream(stream.addr())?;
        let mut ranges = array(addresses, count)?.iter().zip(array(lens, count)?);
        ensure(flags == 0 && count > 0)?;
        ranges.clone().try_for_each(|(&address, &len)| steering(w, address, len).map(drop))?;
        ranges.try_for_each(|(&to, &len)| {
            let poison = Action::Fill { to, pattern: vec![POISON], len };
            w.submit(stream, format!("a discard of {len} bytes"), poison)
        })
    };
    cuMemRangeGetAttribute(
        value: *mut c_void, room: usize, which: Attribute, address: u64, len: usize,
    ) => {
        w.current()?;
        let answer = attribute(steering(w, address, len)?, which)?;
        if room != 4 {
            return Err(Failure::not_modelled("is asked for more than one number, which is"));
        }
        out(value.cast())?.set(answer)
    };
}

fn steering(world: &mut World, address: u64, len: usize) -> Status<&mut Steering> {
    ensure(len > 0 && !world.space.is_pageable(address))?;
    world.space.cover(address, len, Access::Read)?;
    match world.space.find(address).map(|mapping| &mut mapping.kind) {
        Some(Kind::Managed(steering)) => Ok(steering),
        _ => Err(INVALID_VALUE.into()),
    }
}

fn advise(
    world: &mut World,
    address: u64,
    len: usize,
    advice: Advice,
    location: CUmemLocation,
) -> Status {
    let (home, steering) = (home_at(world, location), steering(world, address, len)?);
    let is_node = location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA;
    match advice {
        Advice::CU_MEM_ADVISE_SET_READ_MOSTLY => steering.is_read_mostly = true,
        Advice::CU_MEM_ADVISE_UNSET_READ_MOSTLY => steering.is_read_mostly = false,
        Advice::CU_MEM_ADVISE_SET_PREFERRED_LOCATION => steering.preferred = Some(home?),
        Advice::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => steering.preferred = None,
        Advice::CU_MEM_ADVISE_SET_ACCESSED_BY if !is_node => steering.accessed_by.push(home?),
        Advice::CU_MEM_ADVISE_UNSET_ACCESSED_BY if !is_node => {
            let home = home?;
            steering.accessed_by.retain(|&known| known != home);
        }
        _ => return Err(INVALID_VALUE.into()),
    }
    Ok(())
}

fn attribute(steering: &Steering, which: Attribute) -> Status<i32> {
    // These are `CU_DEVICE_CPU` and `CU_DEVICE_INVALID`.
    let number = |home| match home {
        Some(Home::Device(device)) => device as i32,
        Some(Home::Host) => -1,
        None => -2,
    };
    Ok(match which {
        Attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => steering.is_read_mostly.into(),
        Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION => number(steering.preferred),
        Attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => {
            number(steering.accessed_by.first().copied())
        }
        Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION => number(steering.prefetched),
        _ => return Err(Failure::not_modelled(&format!("is given {which:?}, which is"))),
    })
}
