//! The calls that read and set a kernel's attributes, and the count of its blocks that fit on an
//! SM.

use std::ffi::c_char;

use cuda_sys::driver::{
    CUdevice_attribute as DeviceAttribute, CUfunction, CUfunction_attribute as Attribute,
};

use super::arguments::{output, write_optional};
use super::devices::{compute_capability, limit};
use super::entry::exports;
use super::modules::usable_module;
use crate::ptx::Kernel;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::table::Handle;
use crate::world::{Function, World};

/// The shared memory that the system takes in each block.
const RESERVED_SHARED_BYTES: usize = 1024;
/// A block's shared memory is rounded up to a multiple of this.
const SHARED_GRANULARITY: usize = 128;
const WARP_SIZE: usize = 32;

exports!(
    fn cuFuncGetName(world: _, name: *mut *const c_char, function: CUfunction) {
        output(name)?.set(kernel(world, function.addr())?.name.as_ptr())
    }

    fn cuFuncGetParamInfo(
        world: _,
        function: CUfunction,
        index: usize,
        offset: *mut usize,
        size: *mut usize,
    ) {
        let range = kernel(world, function.addr())?.parameters.get(index).ok_or(INVALID_VALUE)?;
        output(offset)?.set(range.start)?;
        write_optional(size, range.len());
        Ok(())
    }

    fn cuFuncGetAttribute(world: _, value: *mut i32, which: Attribute, function: CUfunction) {
        output(value)?.set(attribute(world, function.addr(), which)?)
    }

    fn cuFuncSetAttribute(world: _, function: CUfunction, which: Attribute, value: i32) {
        set_attribute(world, function.addr(), which, value)
    }
);

/// Returns the kernel of a function handle. Fails if the handle is invalid, or its context is not
/// usable.
pub(super) fn kernel(world: &mut World, function: Handle) -> Status<&Kernel> {
    let &mut Function { module, kernel, .. } = world.functions.get(function)?;
    Ok(&usable_module(world, module)?.program.kernels[kernel])
}

/// Returns the most threads that a block of `function` may have.
pub(super) fn max_threads(world: &mut World, function: Handle) -> Status<usize> {
    let of_kernel = kernel(world, function)?.max_threads.map_or(usize::MAX, |max| max as usize);
    Ok(of_kernel.min(limit(world, DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)))
}

pub(super) fn attribute(world: &mut World, handle: Handle, which: Attribute) -> Status<i32> {
    let &Kernel { static_shared_bytes, clusters, .. } = kernel(world, handle)?;
    let [width, height, depth] = clusters.size.unwrap_or_default().map(u32::cast_signed);
    let max_threads = max_threads(world, handle)?;
    let function = &world.functions[handle];
    Ok(match which {
        Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => max_threads as i32,
        Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => static_shared_bytes as i32,
        Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
            function.max_dynamic_shared_bytes as i32
        }
        Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => function.carveout,
        Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => function.policy,
        Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION => {
            world.modules[function.module].program.target as i32
        }
        Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION => compute_capability(world) as i32,
        Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH => width,
        Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT => height,
        Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH => depth,
        Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET => clusters.needs_size.into(),
        Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
            function.allows_large_clusters.into()
        }
        // The PTX is never assembled, so it uses no hardware resources.
        Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS
        | Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        | Attribute::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => 0,
        _ => return Err(Failure::not_modelled(format!("{which:?}"))),
    })
}

pub(super) fn set_attribute(
    world: &mut World,
    handle: Handle,
    which: Attribute,
    value: i32,
) -> Status {
    let static_shared_bytes = kernel(world, handle)?.static_shared_bytes;
    let max_shared_bytes =
        limit(world, DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    let function = &mut world.functions[handle];
    match which {
        Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
            ensure(value >= 0 && static_shared_bytes + value as usize <= max_shared_bytes)?;
            function.max_dynamic_shared_bytes = value as usize;
        }
        Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
            ensure((-1..=100).contains(&value))?;
            function.carveout = value;
        }
        Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
            ensure((0..=2).contains(&value))?;
            function.policy = value;
        }
        Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
            function.allows_large_clusters = value != 0;
        }
        _ => return Err(Failure::not_modelled(format!("{which:?}"))),
    }
    Ok(())
}

/// Returns how many blocks fit on one SM, by the limits on blocks, threads and shared memory.
/// Registers are not counted.
pub(super) fn blocks_per_sm(
    world: &mut World,
    handle: Handle,
    threads: i32,
    dynamic_shared_bytes: usize,
) -> Status<usize> {
    let static_shared_bytes = kernel(world, handle)?.static_shared_bytes;
    ensure(threads > 0)?;
    let threads = threads as usize;
    if threads > max_threads(world, handle)?
        || dynamic_shared_bytes > world.functions[handle].max_dynamic_shared_bytes
    {
        return Ok(0);
    }
    let shared_bytes = static_shared_bytes + dynamic_shared_bytes + RESERVED_SHARED_BYTES;
    let by_blocks =
        limit(world, DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
    let by_threads =
        limit(world, DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)
            / threads.next_multiple_of(WARP_SIZE);
    let by_memory =
        limit(world, DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)
            / shared_bytes.next_multiple_of(SHARED_GRANULARITY);
    Ok(by_blocks.min(by_threads).min(by_memory))
}
