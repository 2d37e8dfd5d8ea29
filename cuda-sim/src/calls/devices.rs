//! The calls that initialise the driver, and that ask about the driver and its devices.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::Mutex;

use cuda_sys::driver::{CUdevice_attribute, CUresult, CUuuid};

use super::arguments::{Output, output, write_text};
use super::entry::exports;
use crate::report::{self, Failure, INVALID_VALUE, Status, ensure};
use crate::sync::lock;
use crate::world::World;

/// The name of every device. Programs can tell from it that they are not running on a GPU.
const DEVICE_NAME: &str = "cuda-sim simulated device";

exports!(
    fn cuInit(world: _, flags: u32) {
        if let Some(error) = &world.config_error {
            report::print(error);
            return Err(INVALID_VALUE.into());
        }
        ensure(flags == 0)?;
        if world.devices.is_empty() {
            return Err(CUresult::CUDA_ERROR_NO_DEVICE.into());
        }
        world.is_initialised = true;
        Ok(())
    }

    fn cuDriverGetVersion(world: _, version: *mut i32) {
        output(version)?.set(world.config.driver_version as i32)
    }

    fn cuGetErrorName(world: _, code: CUresult, name: *mut *const c_char) {
        write_error_name(code, output(name)?)
    }

    /// The description of an error is its name.
    fn cuGetErrorString(world: _, code: CUresult, text: *mut *const c_char) {
        write_error_name(code, output(text)?)
    }

    fn cuDeviceGetCount(world: _, count: *mut i32) {
        output(count)?.set(world.devices.len() as i32)
    }

    fn cuDeviceGet(world: _, device: *mut i32, ordinal: i32) {
        output(device)?.set(world.device(ordinal)? as i32)
    }

    fn cuDeviceGetName(world: _, name: *mut c_char, capacity: i32, device: i32) {
        world.device(device)?;
        write_text(DEVICE_NAME, name.cast(), capacity.max(0) as usize)
    }

    fn cuDeviceGetUuid_v2(world: _, uuid: *mut CUuuid, device: i32) {
        output(uuid)?.set(uuid_of(world.device(device)?))
    }

    fn cuDeviceTotalMem_v2(world: _, bytes: *mut usize, device: i32) {
        let bytes = output(bytes)?;
        world.device(device)?;
        bytes.set(world.config.memory)
    }

    fn cuDeviceGetAttribute(world: _, value: *mut i32, which: CUdevice_attribute, device: i32) {
        let value = output(value)?;
        world.device(device)?;
        ensure(!world.config.predates(which))?;
        match world.config.attribute(which) {
            Some(attribute) => value.set(attribute),
            None => Err(Failure::not_modelled(format!("{which:?}"))),
        }
    }

    fn cuDeviceCanAccessPeer(world: _, can_access: *mut i32, device: i32, peer: i32) {
        let can_access = output(can_access)?;
        let are_different = world.device(device)? != world.device(peer)?;
        can_access.set((are_different && world.config.has_peer_access).into())
    }
);

/// Returns the value of a device attribute that has a default, and so is known on every machine.
pub(super) fn limit(world: &World, attribute: CUdevice_attribute) -> usize {
    world.config.attribute(attribute).expect("the attribute has a default").max(0) as usize
}

/// Returns the devices' compute capability, as `10 * major + minor`.
pub(super) fn compute_capability(world: &World) -> usize {
    10 * limit(world, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        + limit(world, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
}

/// Gives the program a pointer to the name of `code`, which stays valid until the process ends.
fn write_error_name(code: CUresult, to: Output<*const c_char>) -> Status {
    static NAMES: Mutex<BTreeMap<u32, CString>> = Mutex::new(BTreeMap::new());
    let Some(name) = code.name().and_then(|name| CString::new(name).ok()) else {
        to.set(ptr::null())?;
        return Err(INVALID_VALUE.into());
    };
    to.set(lock(&NAMES).entry(code.0).or_insert(name).as_ptr())
}

fn uuid_of(ordinal: usize) -> CUuuid {
    let mut bytes = b"cuda-sim device ".map(|byte| byte as c_char);
    bytes[15] = ordinal as c_char;
    CUuuid { bytes }
}
