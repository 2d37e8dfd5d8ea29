//! Loading PTX, and looking things up in it.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{CUfunction, CUjit_option as JitOption, CUmodule, CUresult};

use super::contexts::drain;
use super::devices::{capability, limit};
use super::memory::begin;
use super::{array, offer, out, write_text};
use crate::memory::{Backing, Fresh, Kind};
use crate::process::Locked;
use crate::ptx::{Program, Refusal, Space, Variable};
use crate::report::{Failure, Status, ensure};
use crate::world::{Function, Handle, Module, World};
use crate::{CUdevice_attribute as Attribute, ReportKind};

const NO_BINARY: CUresult = CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU;
const NOT_FOUND: CUresult = CUresult::CUDA_ERROR_NOT_FOUND;

exports! { w;
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void)
        => out(module)?.set_handle(load(w, text(image.cast())?, &mut String::new())?);
    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: u32, options: *mut JitOption,
        values: *mut *mut c_void,
    ) => {
        let (options, values) = (array(options, count as usize)?, array(values, count as usize)?);
        let (module, mut log) = (out(module)?, String::new());
        let loaded = load(w, text(image.cast())?, &mut log);
        write_logs(options, values, &log);
        module.set_handle(loaded?)
    };
    cuModuleUnload(module: CUmodule) => unload(w, module.addr());
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) => {
        let (module, name) = (get(w, module.addr())?, text(name)?);
        let index = module.program.kernels.iter().position(|kernel| *kernel.name == *name);
        out(function)?.set_handle(module.functions[index.ok_or(NOT_FOUND)?])
    };
    cuModuleGetFunctionCount(count: *mut u32, module: CUmodule)
        => out(count)?.set(get(w, module.addr())?.functions.len() as u32);
    cuModuleEnumerateFunctions(functions: *mut CUfunction, count: u32, module: CUmodule) => {
        let mut known = get(w, module.addr())?.functions.iter().take(count as usize).enumerate();
        ensure(!functions.is_null())?;
        known.try_for_each(|(index, &handle)| out(functions.add(index))?.set_handle(handle))
    };
    cuModuleGetGlobal_v2(
        address: *mut u64, size: *mut usize, module: CUmodule, name: *const c_char,
    ) => {
        let found = global(get(w, module.addr())?, text(name)?)?;
        ensure(!address.is_null() || !size.is_null())?;
        offer(address, found.0).and(offer(size, found.1))
    };
}

/// # Safety
///
/// `first` must be null or a C string. A cubin or a fatbin is one, having a NUL in its header.
unsafe fn text<'a>(first: *const c_char) -> Status<&'a CStr> {
    ensure(!first.is_null())?;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { CStr::from_ptr(first) })
}

/// The other options tune a compiler that does not run here.
///
/// # Safety
///
/// The values must be as the options say.
unsafe fn write_logs(options: &[JitOption], values: &[*mut c_void], errors: &str) {
    let value = |wanted| {
        options.iter().position(|&option| option == wanted).map_or(ptr::null_mut(), |at| values[at])
    };
    for (text, buffer, room) in [
        (errors, JitOption::CU_JIT_ERROR_LOG_BUFFER, JitOption::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES),
        ("", JitOption::CU_JIT_INFO_LOG_BUFFER, JitOption::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES),
    ] {
        // SAFETY: the caller vouches for the buffer. With none, this fails and writes nothing.
        let _ =
            unsafe { write_text(text, value(buffer).cast(), value(room).addr() as u32 as usize) };
    }
}

pub(super) fn get(world: &mut World, module: Handle) -> Status<&Module> {
    let context = world.modules.get(module)?.context;
    world.usable(context).map(|_| &world.modules[module])
}

fn parse(world: &World, image: &CStr, log: &mut String) -> Status<Program> {
    let image = image.to_bytes();
    if image.starts_with(b"\x7fELF") || image.starts_with(&0xBA55_ED50_u32.to_le_bytes()) {
        *log = "the simulator runs PTX only".into();
        return Err(NO_BINARY.into());
    }
    // CUDA 12 has PTX 8, and 13 has PTX 9.
    let newest = ((world.machine.driver_version / 1000).saturating_sub(4), 9);
    let program = Program::parse(&String::from_utf8_lossy(image), newest).map_err(|refusal| {
        *log = refusal.to_string();
        match refusal {
            Refusal::Malformed { .. } => CUresult::CUDA_ERROR_INVALID_PTX.into(),
            Refusal::TooNew(..) => CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION.into(),
            Refusal::Unsupported { .. } => Failure::new(
                CUresult::CUDA_ERROR_NOT_SUPPORTED,
                ReportKind::NotModelled,
                format!("stops at {log}"),
            ),
        }
    })?;
    let own = capability(world);
    if program.target as usize > own {
        *log = format!("the PTX is for sm_{}, and the device is sm_{own}", program.target);
        return Err(CUresult::CUDA_ERROR_INVALID_PTX.into());
    }
    Ok(program)
}

fn load(world: &mut World, image: &CStr, log: &mut String) -> Status<Handle> {
    let context = world.current()?;
    let program = Arc::new(parse(world, image, log)?);
    let mut addresses = Vec::new();
    for variable in &program.variables {
        let address =
            allocate(world, context, variable).inspect_err(|_| world.remove_globals(&addresses))?;
        addresses.push(address);
    }
    for (variable, &address) in program.variables.iter().zip(&addresses).filter(|(_, at)| **at != 0)
    {
        world.space.initialise(address, &variable.initial_bytes(&addresses));
    }

    let most = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    Ok(world.modules.add_with(|module| {
        let functions = program.kernels.iter().enumerate().map(|(kernel, found)| {
            let most_dynamic_shared_bytes = most.saturating_sub(found.static_shared_bytes);
            world.functions.add(Function {
                module,
                kernel,
                most_dynamic_shared_bytes,
                carveout: -1,
                policy: 0,
            })
        });
        Module {
            context,
            functions: functions.collect(),
            program,
            addresses: addresses.into(),
            life: Arc::new(()),
        }
    }))
}

/// The address of a new global, or 0 for a shared variable.
fn allocate(world: &mut World, context: Handle, variable: &Variable) -> Status<u64> {
    let (device, len) = (world.contexts[context].device, variable.size.max(1));
    match variable.space {
        Space::Shared | Space::DynamicShared | Space::ReservedShared => Ok(0),
        _ if variable.is_managed => world.space.add_for_host(len, Kind::Global, context),
        _ => {
            let charge = world.devices[device].budget.charge(len)?;
            let backing = Backing::for_device(len, Fresh::AsItIs, Some(charge))?;
            world.space.add(backing, Kind::Global, Some(context), 1 << device)
        }
    }
}

fn unload(world: &mut Locked, module: Handle) -> Status {
    let context = get(world, module)?.context;
    begin(world)?;
    drain(world, context);
    world.remove_module(module)
}

/// A global's address and size.
fn global(module: &Module, name: &CStr) -> Status<(u64, usize)> {
    let mut variables = module.program.variables.iter().zip(&*module.addresses);
    let found =
        variables.find(|(variable, at)| **at != 0 && variable.name.as_bytes() == name.to_bytes());
    Ok(found.map(|(variable, &address)| (address, variable.size)).ok_or(NOT_FOUND)?)
}
