//! The calls that load and unload PTX modules, and that look up their kernels and variables.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{
    CUdevice_attribute as Attribute, CUfunction, CUjit_option as JitOption, CUmodule, CUresult,
};

use super::arguments::{array, output, write_optional, write_text};
use super::devices::{compute_capability, limit};
use super::entry::exports;
use super::memory::begin_synchronous_call;
use super::waits::drain_context;
use crate::memory::{Backing, Contents, DeviceSet, Location, MemoryKind};
use crate::ptx::{ParseError, Program, StateSpace, Variable};
use crate::report::{Failure, ReportKind, Status, ensure};
use crate::table::Handle;
use crate::world::{Function, Module, World};

const NOT_FOUND: CUresult = CUresult::CUDA_ERROR_NOT_FOUND;

/// The first bytes of a cubin and of a fatbin.
const CUBIN_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();

exports!(
    fn cuModuleLoadData(world: _, module: *mut CUmodule, image: *const c_void) {
        output(module)?.set_handle(load(world, c_string(image.cast())?, &mut String::new())?)
    }

    fn cuModuleLoadDataEx(
        world: _,
        module: *mut CUmodule,
        image: *const c_void,
        count: u32,
        options: *mut JitOption,
        values: *mut *mut c_void,
    ) {
        let options = array(options, count as usize)?;
        let values = array(values, count as usize)?;
        let module = output(module)?;
        let mut log = String::new();
        let loaded = load(world, c_string(image.cast())?, &mut log);
        write_logs(options, values, &log);
        module.set_handle(loaded?)
    }

    fn cuModuleUnload(world: _, module: CUmodule) {
        let context = usable_module(world, module.addr())?.context;
        begin_synchronous_call(world)?;
        drain_context(world, context);
        world.remove_module(module.addr())
    }

    fn cuModuleGetFunction(
        world: _,
        function: *mut CUfunction,
        module: CUmodule,
        name: *const c_char,
    ) {
        let module = usable_module(world, module.addr())?;
        let name = c_string(name)?;
        let index = module.program.kernels.iter().position(|kernel| *kernel.name == *name);
        output(function)?.set_handle(module.functions[index.ok_or(NOT_FOUND)?])
    }

    fn cuModuleGetFunctionCount(world: _, count: *mut u32, module: CUmodule) {
        output(count)?.set(usable_module(world, module.addr())?.functions.len() as u32)
    }

    fn cuModuleEnumerateFunctions(
        world: _,
        functions: *mut CUfunction,
        count: u32,
        module: CUmodule,
    ) {
        let module = usable_module(world, module.addr())?;
        ensure(!functions.is_null())?;
        for (index, &handle) in module.functions.iter().take(count as usize).enumerate() {
            output(functions.add(index))?.set_handle(handle)?;
        }
        Ok(())
    }

    fn cuModuleGetGlobal_v2(
        world: _,
        address: *mut u64,
        size: *mut usize,
        module: CUmodule,
        name: *const c_char,
    ) {
        let module = usable_module(world, module.addr())?;
        let name = c_string(name)?.to_bytes();
        let (variable, start) = globals(&module.program, &module.addresses)
            .find(|(variable, _)| variable.name.as_bytes() == name)
            .ok_or(NOT_FOUND)?;
        ensure(!address.is_null() || !size.is_null())?;
        write_optional(address, start);
        write_optional(size, variable.size);
        Ok(())
    }
);

/// Borrows a string argument.
///
/// # Safety
///
/// `start` must be null or point to a C string. A cubin or a fatbin counts as one, because its
/// header contains a NUL.
unsafe fn c_string<'a>(start: *const c_char) -> Status<&'a CStr> {
    ensure(!start.is_null())?;
    // SAFETY: the pointer is not null, so it points to a C string.
    Ok(unsafe { CStr::from_ptr(start) })
}

/// Fills the log buffers among the JIT `options`. The other options are ignored, because they tune
/// a compiler that does not run here.
///
/// # Safety
///
/// Each of the `values` must be what `cuda.h` requires for its option.
unsafe fn write_logs(options: &[JitOption], values: &[*mut c_void], errors: &str) {
    let value = |wanted| match options.iter().position(|&option| option == wanted) {
        Some(index) => values[index],
        None => ptr::null_mut(),
    };
    let write = |text, buffer_option, size_option| {
        // The size is an `unsigned` that is stored in place of a pointer.
        let size = value(size_option).addr() as u32 as usize;
        // SAFETY: the buffer has this size. If the program gave no buffer, the pointer is null and
        // nothing is written.
        let _ = unsafe { write_text(text, value(buffer_option).cast(), size) };
    };
    write(
        errors,
        JitOption::CU_JIT_ERROR_LOG_BUFFER,
        JitOption::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    );
    write("", JitOption::CU_JIT_INFO_LOG_BUFFER, JitOption::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES);
}

/// Looks up a module. Fails if the handle is invalid, or its context is not usable.
pub(super) fn usable_module(world: &mut World, module: Handle) -> Status<&Module> {
    let context = world.modules.get(module)?.context;
    world.usable_context(context)?;
    Ok(&world.modules[module])
}

/// Iterates over the variables that are in global or constant memory, with their addresses.
fn globals<'a>(
    program: &'a Program,
    addresses: &'a [u64],
) -> impl Iterator<Item = (&'a Variable, u64)> {
    program.variables.iter().zip(addresses.iter().copied()).filter(|&(_, address)| address != 0)
}

/// Parses `image`, and checks that the machine can run it. On failure, `log` says why.
fn parse(world: &World, image: &CStr, log: &mut String) -> Status<Program> {
    let image = image.to_bytes();
    if image.starts_with(CUBIN_MAGIC) || image.starts_with(FATBIN_MAGIC) {
        *log = "the simulator runs PTX only".into();
        return Err(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU.into());
    }
    // CUDA 12 has PTX 8, and CUDA 13 has PTX 9. Any minor version is accepted.
    let cuda_major = world.config.driver_version / 1000;
    let newest = (cuda_major.saturating_sub(4), 9);
    let program = Program::parse(&String::from_utf8_lossy(image), newest).map_err(|error| {
        *log = error.to_string();
        match error {
            ParseError::Malformed { .. } => CUresult::CUDA_ERROR_INVALID_PTX.into(),
            ParseError::TooNew { .. } => CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION.into(),
            ParseError::Unsupported { .. } => Failure::new(
                CUresult::CUDA_ERROR_NOT_SUPPORTED,
                ReportKind::NotModelled,
                format!("fails at {log}"),
            ),
        }
    })?;
    let capability = compute_capability(world);
    if program.target as usize > capability {
        *log = format!("the PTX is for sm_{}, but the device is sm_{capability}", program.target);
        return Err(CUresult::CUDA_ERROR_INVALID_PTX.into());
    }
    Ok(program)
}

/// Loads a module into the current context, and allocates and initialises its variables.
fn load(world: &mut World, image: &CStr, log: &mut String) -> Status<Handle> {
    let context = world.current_context()?;
    let program = Arc::new(parse(world, image, log)?);
    let mut addresses = Vec::new();
    for variable in &program.variables {
        let address =
            allocate(world, context, variable).inspect_err(|_| world.remove_globals(&addresses))?;
        addresses.push(address);
    }
    for (variable, address) in globals(&program, &addresses) {
        world.space.initialise(address, &variable.initial_bytes(&addresses));
    }

    let max_shared_bytes = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    Ok(world.modules.add_with(|module| {
        let mut functions = Vec::new();
        for (index, kernel) in program.kernels.iter().enumerate() {
            let max_dynamic_shared_bytes =
                max_shared_bytes.saturating_sub(kernel.static_shared_bytes);
            functions.push(world.functions.add(Function {
                module,
                kernel: index,
                max_dynamic_shared_bytes,
                carveout: -1,
                policy: 0,
            }));
        }
        Module { context, functions, program, addresses: addresses.into(), token: Arc::new(()) }
    }))
}

/// Allocates the memory of a variable, and returns its address. A shared variable needs none, and
/// gets the address 0.
fn allocate(world: &mut World, context: Handle, variable: &Variable) -> Status<u64> {
    let device = world.contexts[context].device;
    let len = variable.size.max(1);
    match variable.space {
        StateSpace::Shared | StateSpace::DynamicShared | StateSpace::ReservedShared => Ok(0),
        _ if variable.is_managed => world.space.add_for_host(len, MemoryKind::Global, context),
        _ => {
            let charge = world.devices[device].budget.charge(len)?;
            let backing = Backing::for_device(
                Location::Device(device),
                len,
                Contents::Preserved,
                Some(charge),
            )?;
            world.space.add(backing, MemoryKind::Global, Some(context), DeviceSet::only(device))
        }
    }
}
