//! What is known of a kernel, and how much of it runs at once.

use std::ffi::c_char;

use cuda_sys::driver::{CUfunction, CUfunction_attribute as Which};

use super::devices::limit;
use super::{modules, offer, out};
use crate::CUdevice_attribute as Attribute;
use crate::ptx::Kernel;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Handle, World};

/// Of shared memory: what the system takes in each block, and the unit that it comes in.
const RESERVED_BYTES: usize = 1024;
const UNIT: usize = 128;

exports! { w;
    cuFuncGetName(name: *mut *const c_char, function: CUfunction)
        => out(name)?.set(kernel(w, function.addr())?.name.as_ptr());
    cuFuncGetParamInfo(
        function: CUfunction, index: usize, offset: *mut usize, size: *mut usize,
    ) => {
        let range = kernel(w, function.addr())?.parameters.get(index).ok_or(INVALID_VALUE)?;
        out(offset)?.set(range.start)?;
        offer(size, range.len())
    };
    cuFuncGetAttribute(value: *mut i32, which: Which, function: CUfunction)
        => out(value)?.set(attribute(w, function.addr(), which)?);
    cuFuncSetAttribute(function: CUfunction, which: Which, value: i32)
        => set_attribute(w, function.addr(), which, value);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut i32, function: CUfunction, threads: i32, shared: usize,
    ) => out(blocks)?.set(resident_blocks(w, function.addr(), threads, shared)? as i32);
}

pub(super) fn kernel(world: &mut World, function: Handle) -> Status<&Kernel> {
    let function = world.functions.get(function)?;
    let (module, index) = (function.module, function.kernel);
    Ok(&modules::get(world, module)?.program.kernels[index])
}

pub(super) fn most_threads(world: &mut World, function: Handle) -> Status<usize> {
    let own = kernel(world, function)?.most_threads.map_or(usize::MAX, |most| most as usize);
    Ok(own.min(limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)))
}

fn attribute(world: &mut World, handle: Handle, which: Which) -> Status<i32> {
    let (fixed, threads) =
        (kernel(world, handle)?.static_shared_bytes, most_threads(world, handle)?);
    let function = &world.functions[handle];
    Ok(match which {
        Which::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => threads as i32,
        Which::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => fixed as i32,
        Which::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
            function.most_dynamic_shared_bytes as i32
        }
        Which::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => function.carveout,
        Which::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => function.policy,
        Which::CU_FUNC_ATTRIBUTE_PTX_VERSION => {
            world.modules[function.module].program.target as i32
        }
        Which::CU_FUNC_ATTRIBUTE_BINARY_VERSION => super::devices::capability(world) as i32,
        // Nothing is assembled, and no kernel with clusters loads.
        Which::CU_FUNC_ATTRIBUTE_NUM_REGS
        | Which::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        | Which::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES
        | Which::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH => 0,
        _ => return Err(Failure::not_modelled(&format!("is asked for {which:?}, which is"))),
    })
}

fn set_attribute(world: &mut World, handle: Handle, which: Which, value: i32) -> Status {
    let fixed = kernel(world, handle)?.static_shared_bytes;
    let most = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    let function = &mut world.functions[handle];
    match which {
        Which::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
            ensure(value >= 0 && fixed + value as usize <= most)
                .map(|()| function.most_dynamic_shared_bytes = value as usize)
        }
        Which::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
            ensure((-1..=100).contains(&value)).map(|()| function.carveout = value)
        }
        Which::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
            ensure((0..=2).contains(&value)).map(|()| function.policy = value)
        }
        _ => Err(Failure::not_modelled(&format!("is given {which:?}, which is"))),
    }
}

/// On one SM, as far as threads and shared memory go.
fn resident_blocks(
    world: &mut World,
    handle: Handle,
    threads: i32,
    shared: usize,
) -> Status<usize> {
    let fixed = kernel(world, handle)?.static_shared_bytes;
    ensure(threads > 0)?;
    let allowed = world.functions[handle].most_dynamic_shared_bytes;
    if threads as usize > most_threads(world, handle)? || shared > allowed {
        return Ok(0);
    }
    let threads = (threads as usize).next_multiple_of(32);
    let bytes = (fixed + shared + RESERVED_BYTES).next_multiple_of(UNIT);
    Ok(limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)
        .min(limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / threads)
        .min(
            limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)
                / bytes,
        ))
}
