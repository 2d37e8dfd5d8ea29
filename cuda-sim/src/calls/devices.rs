//! Starting the driver, and asking about it and its devices.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::Mutex;

use cuda_sys::driver::{CUdevice_attribute, CUresult, CUuuid};

use super::{Out, out, write_text};
use crate::process;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::World;

/// Programs can tell from it that they are not on a GPU.
const NAME: &str = "cuda-sim simulated device";

exports! { w;
    cuInit(flags: u32) => init(w, flags);
    cuDriverGetVersion(version: *mut i32) => out(version)?.set(w.machine.driver_version as i32);
    cuGetErrorName(code: CUresult, name: *mut *const c_char) => describe(code, out(name)?);
    cuGetErrorString(code: CUresult, text: *mut *const c_char) => describe(code, out(text)?);
    cuDeviceGetCount(count: *mut i32) => out(count)?.set(w.devices.len() as i32);
    cuDeviceGet(device: *mut i32, ordinal: i32) => out(device)?.set(w.device(ordinal)? as i32);
    cuDeviceGetName(name: *mut c_char, room: i32, device: i32)
        => w.device(device).and_then(|_| write_text(NAME, name.cast(), room.max(0) as usize));
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: i32)
        => out(uuid)?.set(uuid_of(w.device(device)?));
    cuDeviceTotalMem_v2(bytes: *mut usize, device: i32)
        => out(bytes)?.set(w.device(device).map(|_| w.machine.memory)?);
    cuDeviceGetAttribute(value: *mut i32, which: CUdevice_attribute, device: i32)
        => out(value)?.set(attribute(w, which, device)?);
    cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32)
        => out(can)?.set((w.device(device)? != w.device(peer)? && w.machine.has_peers).into());
}

/// An attribute that every machine has.
pub(super) fn limit(world: &World, attribute: CUdevice_attribute) -> usize {
    world.machine.get(attribute).expect("it has a default").max(0) as usize
}

/// As in 90.
pub(super) fn capability(world: &World) -> usize {
    10 * limit(world, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        + limit(world, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
}

fn init(world: &mut World, flags: u32) -> Status {
    world.complaint.iter().for_each(process::say);
    ensure(flags == 0 && world.complaint.is_none())?;
    world.is_initialised = !world.devices.is_empty();
    if world.is_initialised { Ok(()) } else { Err(CUresult::CUDA_ERROR_NO_DEVICE.into()) }
}

fn describe(code: CUresult, text: Out<*const c_char>) -> Status {
    static NAMES: Mutex<BTreeMap<u32, CString>> = Mutex::new(BTreeMap::new());
    let Some(name) = code.name().and_then(|name| CString::new(name).ok()) else {
        return text.set(std::ptr::null()).and(Err(INVALID_VALUE.into()));
    };
    text.set(process::lock(&NAMES).entry(code.0).or_insert(name).as_ptr())
}

fn uuid_of(ordinal: usize) -> CUuuid {
    let mut bytes = b"cuda-sim device ".map(|byte| byte as c_char);
    bytes[15] = ordinal as c_char;
    CUuuid { bytes }
}

fn attribute(world: &World, which: CUdevice_attribute, device: i32) -> Status<i32> {
    world.device(device)?;
    ensure(!world.machine.predates(which))?;
    world
        .machine
        .get(which)
        .ok_or_else(|| Failure::not_modelled(&format!("is asked for {which:?}, which is")))
}
