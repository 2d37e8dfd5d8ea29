//! Launching kernels.

use std::ffi::c_void;
use std::sync::Arc;

use cuda_sys::driver::{CUfunction, CUlaunchAttributeID as Id, CUlaunchConfig, CUstream};

use super::array;
use super::devices::limit;
use super::functions::{kernel, most_threads};
use crate::ptx::{Kernel, Launch};
use crate::report::{Failure, INVALID_HANDLE, Status, ensure};
use crate::world::{Action, Handle, World};
use crate::{CUdevice_attribute as Attribute, ReportKind};

exports! { w;
    cuLaunchKernel(
        function: CUfunction, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) => {
        let shape = [[gx, gy, gz], [bx, by, bz]];
        let action = action(w, function.addr(), shape, shared, [parameters, extra]);
        launch(w, function.addr(), stream.addr(), action, false)
    };
    cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: CUfunction, parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) => {
        let c = &array(config, 1)?[0];
        let (attributes, mut is_programmatic) = (array(c.attrs, c.numAttrs as usize)?, false);
        for attribute in attributes {
            match attribute.id {
                Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                    is_programmatic = attribute.value.programmaticStreamSerializationAllowed != 0;
                }
                other => check_attribute(other)?,
            }
        }
        let shape = [[c.gridDimX, c.gridDimY, c.gridDimZ], [c.blockDimX, c.blockDimY, c.blockDimZ]];
        let action = action(w, function.addr(), shape, c.sharedMemBytes, [parameters, extra]);
        launch(w, function.addr(), c.hStream.addr(), action, is_programmatic)
    };
}

/// The bytes of a launch's parameters.
///
/// # Safety
///
/// `parameters` must be null, or have a pointer to a value for each of the kernel's.
unsafe fn gather(
    kernel: &Kernel,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Status<Vec<u8>> {
    if !extra.is_null() {
        return Err(Failure::not_modelled("is given its parameters in `extra`, which is"));
    }
    let mut bytes = vec![0; kernel.parameters.last().map_or(0, |last| last.end)];
    // SAFETY: the caller vouches for the list and for each value. Padding in one is only copied.
    unsafe {
        for (range, &value) in
            kernel.parameters.iter().zip(array(parameters, kernel.parameters.len())?)
        {
            ensure(!value.is_null())?;
            libc::memcpy(bytes[range.clone()].as_mut_ptr().cast(), value, range.len());
        }
    }
    Ok(bytes)
}

/// Hints make no difference here.
pub(super) fn check_attribute(id: Id) -> Status {
    match id {
        Id::CU_LAUNCH_ATTRIBUTE_IGNORE
        | Id::CU_LAUNCH_ATTRIBUTE_PRIORITY
        | Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW => Ok(()),
        other => Err(Failure::not_modelled(&format!("is given {other:?}, which is"))),
    }
}

/// A programmatic launch starts no earlier than any other.
fn launch(
    world: &mut World,
    function: Handle,
    stream: Handle,
    action: Status<(Arc<str>, Action)>,
    is_programmatic: bool,
) -> Status {
    let stream = world.stream(stream)?;
    let captured = world.captured(stream)?;
    // A launch that is refused spoils its capture.
    let (what, mut action) = action.inspect_err(|failure| {
        captured.iter().for_each(|captured| _ = world.spoil(captured.capture, failure.code, ""));
    })?;
    if world.modules[world.functions[function].module].context != world.streams[stream].context {
        let message = format!("is given {what} and a stream of different contexts");
        return Err(Failure::new(INVALID_HANDLE, ReportKind::WrongContext, message));
    }
    if let Action::Kernel(launch, _) = &mut action {
        launch.partition.clone_from(&world.streams[stream].partition);
    }
    if captured.is_none() {
        return world.submit(stream, what, action);
    }
    let job = world.job(what, action);
    world.capture(stream, job, is_programmatic)
}

/// A launch's description and its work.
///
/// # Safety
///
/// As [`gather`].
pub(super) unsafe fn action(
    world: &mut World,
    function: Handle,
    [blocks, threads]: [[u32; 3]; 2],
    shared: u32,
    [parameters, extra]: [*mut *mut c_void; 2],
) -> Status<(Arc<str>, Action)> {
    // SAFETY: the caller vouches for them.
    let parameters = unsafe { gather(kernel(world, function)?, parameters, extra) }?;
    let most_threads = most_threads(world, function)?;
    let function = &world.functions[function];
    let module = &world.modules[function.module];
    let what =
        format!("the kernel `{}`", module.program.kernels[function.kernel].name.to_string_lossy());

    // The attributes for the three axes are numbered in a row.
    let fits = |size: [u32; 3], x: Attribute| {
        (0..3).all(|axis| {
            (1..=limit(world, Attribute(x.0 + axis))).contains(&(size[axis as usize] as usize))
        })
    };
    ensure(fits(blocks, Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X))?;
    ensure(fits(threads, Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X))?;
    ensure(
        threads.iter().map(|&count| u128::from(count)).product::<u128>() <= most_threads as u128,
    )?;
    ensure(shared as usize <= function.most_dynamic_shared_bytes)?;

    let launch = Launch {
        program: module.program.clone(),
        kernel: function.kernel,
        addresses: module.addresses.clone(),
        blocks,
        threads,
        dynamic_shared_bytes: shared as usize,
        parameters,
        conditions: None,
        partition: None,
        processors: limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).max(1) as u32,
    };
    Ok((what.into(), Action::Kernel(launch, Arc::downgrade(&module.life))))
}
