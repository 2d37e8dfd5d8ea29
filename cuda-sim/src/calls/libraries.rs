//! The calls for libraries and their kernels, which belong to no context. A library gets a module
//! in a context when that context first needs it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{c_char, c_void};
use std::sync::Arc;

use cuda_sys::driver::{
    CUfunction, CUfunction_attribute as Attribute, CUjit_option, CUkernel, CUlibrary,
    CUlibraryOption, CUmodule,
};

use super::arguments::{c_string, output, write_handles, write_optional};
use super::entry::exports;
use super::functions::{attribute, set_attribute};
use super::images;
use super::modules::{add_module, allocate_variables, globals, kernel_index, load, write_variable};
use super::waits::drain_context;
use crate::ptx::{Kernel, Program};
use crate::report::{INVALID_VALUE, Status};
use crate::table::Handle;
use crate::world::{Context, Library, LibraryKernel, World};

exports!(
    /// The library's options are ignored, because they only tune how the code is kept.
    fn cuLibraryLoadData(
        world: _,
        library: *mut CUlibrary,
        image: *const c_void,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
        count: u32,
        _library_options: *mut CUlibraryOption,
        _library_values: *mut *mut c_void,
        _library_count: u32,
    ) {
        let image = images::borrow(image)?;
        let program = images::parse_with_options(world, image, options, values, count)?;
        output(library)?.set_handle(add_library(world, program)?)
    }

    fn cuLibraryLoadFromFile(
        world: _,
        library: *mut CUlibrary,
        path: *const c_char,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
        count: u32,
        _library_options: *mut CUlibraryOption,
        _library_values: *mut *mut c_void,
        _library_count: u32,
    ) {
        let image = images::read_file(path)?;
        let program = images::parse_with_options(world, &image, options, values, count)?;
        output(library)?.set_handle(add_library(world, program)?)
    }

    fn cuLibraryUnload(world: _, library: CUlibrary) {
        for context in world.libraries.get(library.addr())?.modules.clone().into_keys() {
            drain_context(world, context);
        }
        world.remove_library(library.addr())
    }

    fn cuLibraryGetKernel(
        world: _,
        kernel: *mut CUkernel,
        library: CUlibrary,
        name: *const c_char,
    ) {
        let library = world.libraries.get(library.addr())?;
        let index = kernel_index(&library.program, c_string(name)?)?;
        output(kernel)?.set_handle(library.kernels[index])
    }

    fn cuLibraryGetKernelCount(world: _, count: *mut u32, library: CUlibrary) {
        output(count)?.set(world.libraries.get(library.addr())?.kernels.len() as u32)
    }

    fn cuLibraryEnumerateKernels(world: _, kernels: *mut CUkernel, count: u32, library: CUlibrary) {
        write_handles(&world.libraries.get(library.addr())?.kernels, kernels, count)
    }

    fn cuLibraryGetModule(world: _, module: *mut CUmodule, library: CUlibrary) {
        output(module)?.set_handle(current_module(world, library.addr())?)
    }

    fn cuLibraryGetGlobal(
        world: _,
        address: *mut u64,
        size: *mut usize,
        library: CUlibrary,
        name: *const c_char,
    ) {
        let module = current_module(world, library.addr())?;
        write_variable(globals(&world.modules[module]), c_string(name)?, address, size)
    }

    fn cuLibraryGetManaged(
        world: _,
        address: *mut u64,
        size: *mut usize,
        library: CUlibrary,
        name: *const c_char,
    ) {
        let library = world.libraries.get(library.addr())?;
        let variables = library
            .managed
            .iter()
            .map(|(&index, &start)| (&library.program.variables[index], start));
        write_variable(variables, c_string(name)?, address, size)
    }

    fn cuKernelGetFunction(world: _, function: *mut CUfunction, kernel: CUkernel) {
        world.kernels.get(kernel.addr())?;
        output(function)?.set_handle(resolve_function(world, kernel.addr(), None)?)
    }

    fn cuKernelGetLibrary(world: _, library: *mut CUlibrary, kernel: CUkernel) {
        output(library)?.set_handle(world.kernels.get(kernel.addr())?.library)
    }

    fn cuKernelGetName(world: _, name: *mut *const c_char, kernel: CUkernel) {
        output(name)?.set(code_of(world, kernel)?.name.as_ptr())
    }

    fn cuKernelGetParamInfo(
        world: _,
        kernel: CUkernel,
        index: usize,
        offset: *mut usize,
        size: *mut usize,
    ) {
        world.current_context()?;
        let range = code_of(world, kernel)?.parameters.get(index).ok_or(INVALID_VALUE)?;
        write_optional(size, range.len());
        output(offset)?.set(range.start)
    }

    fn cuKernelGetAttribute(
        world: _,
        value: *mut i32,
        which: Attribute,
        kernel: CUkernel,
        device: i32,
    ) {
        let device = world.device(device)?;
        let get = |world: &mut World, function| attribute(world, function, which);
        output(value)?.set(with_scratch_function(world, kernel.addr(), device, get)?)
    }

    fn cuKernelSetAttribute(world: _, which: Attribute, value: i32, kernel: CUkernel, device: i32) {
        let device = world.device(device)?;
        set_kernel_attribute(world, kernel.addr(), device, which, value)
    }
);

/// Adds a library, and allocates its managed variables.
fn add_library(world: &mut World, program: Arc<Program>) -> Status<Handle> {
    let addresses = allocate_variables(world, &program, None, &HashMap::new())?;
    let managed = addresses.into_iter().enumerate().filter(|&(_, address)| address != 0).collect();
    Ok(world.libraries.add_with(|library| {
        let kernel = |index| LibraryKernel { library, index, attributes: BTreeMap::new() };
        let kernels = (0..program.kernels.len()).map(|index| world.kernels.add(kernel(index)));
        let kernels = kernels.collect();
        Library { program, kernels, modules: BTreeMap::new(), managed }
    }))
}

fn code_of(world: &mut World, kernel: CUkernel) -> Status<&Kernel> {
    let &mut LibraryKernel { library, index, .. } = world.kernels.get(kernel.addr())?;
    Ok(&world.libraries[library].program.kernels[index])
}

fn current_module(world: &mut World, library: Handle) -> Status<Handle> {
    let context = world.current_context()?;
    module_in(world, library, context)
}

/// Returns the module of `library` in `context`, and loads it on its first use.
fn module_in(world: &mut World, library: Handle, context: Handle) -> Status<Handle> {
    if let Some(&module) = world.libraries.get(library)?.modules.get(&context) {
        return Ok(module);
    }
    let program = world.libraries[library].program.clone();
    let module = load(world, context, program, Some(library))?;
    world.libraries[library].modules.insert(context, module);
    for kernel in world.libraries[library].kernels.clone() {
        apply_attributes(world, kernel, module)?;
    }
    Ok(module)
}

/// Returns the function for a `handle` that may be either a function or a library's kernel. A
/// kernel stands for its function in `context`, or else in the current context.
pub(super) fn resolve_function(
    world: &mut World,
    handle: Handle,
    context: Option<Handle>,
) -> Status<Handle> {
    let Some(&LibraryKernel { library, index, .. }) = world.kernels.find(handle) else {
        return Ok(handle);
    };
    let context = match context {
        Some(context) => world.usable_context(context)?,
        None => world.current_context()?,
    };
    let module = module_in(world, library, context)?;
    Ok(world.modules[module].functions[index])
}

/// Gives the function for `kernel` in a new `module` the attributes that were set for its device.
/// Returns that function.
fn apply_attributes(world: &mut World, kernel: Handle, module: Handle) -> Status<Handle> {
    let LibraryKernel { index, attributes, .. } = world.kernels[kernel].clone();
    let function = world.modules[module].functions[index];
    let own_device = world.contexts[world.modules[module].context].device;
    for ((device, which), value) in attributes {
        if device == own_device {
            set_attribute(world, function, Attribute(which), value)?;
        }
    }
    Ok(function)
}

/// Calls `inspect` with the function that `kernel` would have in a new context on `device`.
fn with_scratch_function<R>(
    world: &mut World,
    kernel: Handle,
    device: usize,
    inspect: impl FnOnce(&mut World, Handle) -> Status<R>,
) -> Status<R> {
    let library = world.kernels.get(kernel)?.library;
    let program = world.libraries[library].program.clone();
    let context = world.contexts.add(Context::new(device, false));
    let module = add_module(world, context, program, Vec::new(), None);
    let outcome =
        apply_attributes(world, kernel, module).and_then(|function| inspect(world, function));
    world.remove_module(module)?;
    world.contexts.remove(context)?;
    outcome
}

/// Sets an attribute of `kernel`, and of each of its functions on `device` that has not been given
/// a value of its own.
fn set_kernel_attribute(
    world: &mut World,
    kernel: Handle,
    device: usize,
    which: Attribute,
    value: i32,
) -> Status {
    let old = with_scratch_function(world, kernel, device, |world, function| {
        let old = attribute(world, function, which)?;
        set_attribute(world, function, which, value).map(|()| old)
    })?;
    world.kernels[kernel].attributes.insert((device, which.0), value);
    let LibraryKernel { library, index, .. } = world.kernels[kernel];
    for (context, module) in world.libraries[library].modules.clone() {
        let function = world.modules[module].functions[index];
        if world.contexts[context].device == device && attribute(world, function, which)? == old {
            set_attribute(world, function, which, value)?;
        }
    }
    Ok(())
}
