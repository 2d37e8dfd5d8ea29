//! The calls that load and unload PTX modules, and that look up their kernels and variables.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use cuda_sys::driver::{
    CUdevice_attribute as Attribute, CUfunction, CUfunctionLoadingState, CUjit_option, CUmodule,
    CUmoduleLoadingMode, CUresult,
};

use super::arguments::{c_string, output, write_handles, write_optional};
use super::devices::limit;
use super::entry::exports;
use super::images;
use super::memory::begin_synchronous_call;
use super::waits::drain_context;
use crate::memory::{Backing, Contents, DeviceSet, Location, MemoryKind};
use crate::ptx::{Program, StateSpace, Variable};
use crate::report::{Status, ensure};
use crate::table::Handle;
use crate::world::{Function, Module, World};

const NOT_FOUND: CUresult = CUresult::CUDA_ERROR_NOT_FOUND;

exports!(
    fn cuModuleLoad(world: _, module: *mut CUmodule, path: *const c_char) {
        let context = world.current_context()?;
        let program = images::parse(world, &images::read_file(path)?)?;
        output(module)?.set_handle(load(world, context, program, None)?)
    }

    fn cuModuleLoadData(world: _, module: *mut CUmodule, image: *const c_void) {
        load_image(world, module, image)
    }

    fn cuModuleLoadFatBinary(world: _, module: *mut CUmodule, image: *const c_void) {
        load_image(world, module, image)
    }

    fn cuModuleLoadDataEx(
        world: _,
        module: *mut CUmodule,
        image: *const c_void,
        count: u32,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) {
        let context = world.current_context()?;
        let image = images::borrow(image)?;
        let program = images::parse_with_options(world, image, options, values, count)?;
        output(module)?.set_handle(load(world, context, program, None)?)
    }

    fn cuModuleGetLoadingMode(world: _, mode: *mut CUmoduleLoadingMode) {
        output(mode)?.set(CUmoduleLoadingMode::CU_MODULE_EAGER_LOADING)
    }

    fn cuModuleUnload(world: _, module: CUmodule) {
        let &Module { context, library, .. } = usable_module(world, module.addr())?;
        if library.is_some() {
            return Err(CUresult::CUDA_ERROR_NOT_PERMITTED.into());
        }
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
        let index = kernel_index(&module.program, c_string(name)?)?;
        output(function)?.set_handle(module.functions[index])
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
        write_handles(&usable_module(world, module.addr())?.functions, functions, count)
    }

    fn cuModuleGetGlobal_v2(
        world: _,
        address: *mut u64,
        size: *mut usize,
        module: CUmodule,
        name: *const c_char,
    ) {
        let module = usable_module(world, module.addr())?;
        write_variable(globals(module), c_string(name)?, address, size)
    }

    fn cuFuncGetModule(world: _, module: *mut CUmodule, function: CUfunction) {
        output(module)?.set_handle(world.functions.get(function.addr())?.module)
    }

    fn cuFuncIsLoaded(world: _, state: *mut CUfunctionLoadingState, function: CUfunction) {
        world.functions.get(function.addr())?;
        output(state)?.set(CUfunctionLoadingState::CU_FUNCTION_LOADING_STATE_LOADED)
    }

    fn cuFuncLoad(world: _, function: CUfunction) {
        world.functions.get(function.addr()).map(drop)
    }
);

/// Loads `image` into the current context, and writes the module's handle.
///
/// # Safety
///
/// `image` must be as for [`images::borrow`], and `module` must be null or valid for a write.
unsafe fn load_image(world: &mut World, module: *mut CUmodule, image: *const c_void) -> Status {
    let context = world.current_context()?;
    // SAFETY: the caller guarantees that both pointers are valid.
    unsafe {
        let program = images::parse(world, images::borrow(image)?)?;
        output(module)?.set_handle(load(world, context, program, None)?)
    }
}

pub(super) fn kernel_index(program: &Program, name: &CStr) -> Status<usize> {
    Ok(program.kernels.iter().position(|kernel| *kernel.name == *name).ok_or(NOT_FOUND)?)
}

/// Writes the address and the size of the one among `variables` that is called `name`.
///
/// # Safety
///
/// `address` and `size` must each be null or valid for a write.
pub(super) unsafe fn write_variable<'a>(
    mut variables: impl Iterator<Item = (&'a Variable, u64)>,
    name: &CStr,
    address: *mut u64,
    size: *mut usize,
) -> Status {
    let (variable, start) = variables
        .find(|(variable, _)| variable.name.as_bytes() == name.to_bytes())
        .ok_or(NOT_FOUND)?;
    ensure(!address.is_null() || !size.is_null())?;
    // SAFETY: each pointer is null or valid for a write.
    unsafe {
        write_optional(address, start);
        write_optional(size, variable.size);
    }
    Ok(())
}

/// Looks up a module. Fails if the handle is invalid, or its context is not usable.
pub(super) fn usable_module(world: &mut World, module: Handle) -> Status<&Module> {
    let context = world.modules.get(module)?.context;
    world.usable_context(context)?;
    Ok(&world.modules[module])
}

/// Iterates over the variables that are in global or constant memory, with their addresses.
pub(super) fn globals(module: &Module) -> impl Iterator<Item = (&Variable, u64)> {
    let variables = module.program.variables.iter().zip(module.addresses.iter().copied());
    variables.filter(|&(_, address)| address != 0)
}

/// Loads a module into `context`. The modules of a `library` share its managed variables.
pub(super) fn load(
    world: &mut World,
    context: Handle,
    program: Arc<Program>,
    library: Option<Handle>,
) -> Status<Handle> {
    let shared = library.map(|library| world.libraries[library].managed.clone());
    let addresses =
        allocate_variables(world, &program, Some(context), &shared.unwrap_or_default())?;
    Ok(add_module(world, context, program, addresses, library))
}

/// Allocates and initialises the variables that are not among the `existing` ones, and returns the
/// addresses of all. With no `context`, only managed variables get memory.
pub(super) fn allocate_variables(
    world: &mut World,
    program: &Program,
    context: Option<Handle>,
    existing: &HashMap<usize, u64>,
) -> Status<Vec<u64>> {
    let mut addresses = Vec::new();
    let mut new = Vec::new();
    for (index, variable) in program.variables.iter().enumerate() {
        if let Some(&address) = existing.get(&index) {
            addresses.push(address);
            continue;
        }
        let address =
            allocate(world, context, variable).inspect_err(|_| world.remove_globals(&new))?;
        addresses.push(address);
        new.push(address);
    }
    for (index, (variable, &address)) in program.variables.iter().zip(&addresses).enumerate() {
        if address != 0 && !existing.contains_key(&index) {
            world.space.initialise(address, &variable.initial_bytes(&addresses));
        }
    }
    Ok(addresses)
}

/// Adds a module whose variables are at these `addresses`, and its functions.
pub(super) fn add_module(
    world: &mut World,
    context: Handle,
    program: Arc<Program>,
    addresses: Vec<u64>,
    library: Option<Handle>,
) -> Handle {
    let max_shared_bytes = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    world.modules.add_with(|module| {
        let mut functions = Vec::new();
        for (index, kernel) in program.kernels.iter().enumerate() {
            let max_dynamic_shared_bytes =
                max_shared_bytes.saturating_sub(kernel.static_shared_bytes);
            functions.push(world.functions.add(Function {
                module,
                kernel: index,
                max_dynamic_shared_bytes,
                carveout: -1,
                graph_spans: Arc::default(),
                policy: 0,
                allows_large_clusters: false,
            }));
        }
        let addresses = addresses.into();
        Module { context, library, functions, program, addresses, token: Arc::new(()) }
    })
}

/// Allocates the memory of a variable, and returns its address. That is 0 for a shared variable,
/// and for one that needs an `owner` context and has none.
fn allocate(world: &mut World, owner: Option<Handle>, variable: &Variable) -> Status<u64> {
    let len = variable.size.max(1);
    match (variable.space, owner) {
        (StateSpace::Shared | StateSpace::DynamicShared | StateSpace::ReservedShared, _) => Ok(0),
        _ if variable.is_managed => world.space.add_for_host(len, MemoryKind::Global, owner),
        (_, None) => Ok(0),
        (_, Some(context)) => {
            let device = world.contexts[context].device;
            let charge = Some(world.devices[device].budget.charge(len)?);
            let location = Location::Device(device);
            let backing = Backing::for_device(location, len, Contents::Preserved, charge)?;
            world.space.add(backing, MemoryKind::Global, owner, DeviceSet::only(device))
        }
    }
}
