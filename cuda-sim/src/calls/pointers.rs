//! What an address is.

use std::ffi::c_void;

use cuda_sys::driver::{CUmemorytype, CUpointer_attribute as Attribute};

use super::{array, out};
use crate::memory::{Home, Kind, Mapping};
use crate::report::{Failure, INVALID_VALUE, Status};
use crate::world::World;

/// The ordinal of memory that the driver does not know.
const NO_DEVICE: i32 = -2;

exports! { w;
    cuPointerGetAttribute(value: *mut c_void, which: Attribute, address: u64)
        => describe(w, address).ok_or(INVALID_VALUE)?.write(which, value);
    cuPointerGetAttributes(
        count: u32, which: *mut Attribute, values: *mut *mut c_void, address: u64,
    ) => {
        let unknown = Facts {
            place: CUmemorytype(0),
            is_managed: false,
            allows_rdma: false,
            ordinal: NO_DEVICE,
            range: (0, 0),
        };
        let facts = describe(w, address).unwrap_or(unknown);
        let mut asked = array(which, count as usize)?.iter().zip(array(values, count as usize)?);
        asked.try_for_each(|(&which, &value)| facts.write(which, value))
    };
}

struct Facts {
    place: CUmemorytype,
    is_managed: bool,
    allows_rdma: bool,
    ordinal: i32,
    /// Its start and its size.
    range: (u64, usize),
}

fn describe(world: &mut World, address: u64) -> Option<Facts> {
    let reservation = world.space.reservation(address);
    let mapping = &*world.space.find(address)?;
    let charged = || world.devices.iter().position(|it| mapping.backing.is_charged_to(&it.budget));
    let ordinal = match (mapping.context, home(mapping)) {
        (_, Some(Home::Device(device))) => Some(device),
        (Some(context), _) => Some(world.contexts[context].device),
        (None, _) => charged(),
    };
    let place = match mapping.kind {
        Kind::Managed(_) | Kind::Global => CUmemorytype::CU_MEMORYTYPE_DEVICE,
        _ if mapping.is_on_host() => CUmemorytype::CU_MEMORYTYPE_HOST,
        _ => CUmemorytype::CU_MEMORYTYPE_DEVICE,
    };
    let range = reservation.unwrap_or(mapping.range.clone());
    Some(Facts {
        place,
        is_managed: matches!(mapping.kind, Kind::Managed(_)),
        allows_rdma: mapping.allows_rdma,
        ordinal: ordinal.unwrap_or(0) as i32,
        range: (range.start, (range.end - range.start) as usize),
    })
}

fn home(mapping: &Mapping) -> Option<Home> {
    match &mapping.kind {
        Kind::Pooled(pool) => pool.lock().ok().map(|pool| pool.home),
        _ => mapping.backing.file().map(|(file, _)| file.home()),
    }
}

impl Facts {
    /// # Safety
    ///
    /// `value` must be null, or valid for a write of that attribute.
    unsafe fn write(&self, which: Attribute, value: *mut c_void) -> Status {
        // SAFETY: the caller vouches for it.
        unsafe {
            match which {
                Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => out(value.cast())?.set(self.place),
                Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED => {
                    out(value.cast())?.set(u32::from(self.is_managed))
                }
                Attribute::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE => {
                    out(value.cast())?.set(u32::from(self.allows_rdma))
                }
                Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
                    out(value.cast())?.set(self.ordinal)
                }
                Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => {
                    out(value.cast())?.set(self.range.0)
                }
                Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => out(value.cast())?.set(self.range.1),
                _ => Err(Failure::not_modelled(&format!("is given {which:?}, which is"))),
            }
        }
    }
}
