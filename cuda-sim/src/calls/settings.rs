//! The calls for limits, flags and cache preferences. They are checked and kept, but have no
//! effect.

use cuda_sys::driver::{
    CUctx_flags as Flags, CUfunc_cache, CUfunction, CUkernel, CUlimit, CUresult,
};

use super::arguments::output;
use super::entry::exports;
use crate::report::{Status, ensure};
use crate::table::Handle;
use crate::world::World;

exports!(
    fn cuCtxGetLimit(world: _, value: *mut usize, which: CUlimit) {
        let value = output(value)?;
        let (current, _) = limit(world, which)?;
        value.set(*current)
    }

    fn cuCtxSetLimit(world: _, which: CUlimit, value: usize) {
        let (current, max) = limit(world, which)?;
        ensure(value <= max)?;
        *current = value;
        Ok(())
    }

    fn cuCtxGetFlags(world: _, flags: *mut u32) {
        let context = world.current_context()?;
        let context = &world.contexts[context];
        // A primary context can always map host memory.
        let implied = if context.is_primary { Flags::CU_CTX_MAP_HOST.0 } else { 0 };
        output(flags)?.set(context.flags | implied)
    }

    fn cuCtxSetFlags(world: _, flags: u32) {
        let context = world.current_context()?;
        set_flags(world, context, flags)
    }

    fn cuDevicePrimaryCtxSetFlags_v2(world: _, device: i32, flags: u32) {
        let primary = world.devices[world.device(device)?].primary;
        ensure(flags & Flags::CU_CTX_MAP_HOST.0 == 0)?;
        set_flags(world, primary, flags)
    }

    fn cuCtxGetCacheConfig(world: _, config: *mut CUfunc_cache) {
        let context = world.current_context()?;
        output(config)?.set(world.contexts[context].cache_config)
    }

    fn cuCtxSetCacheConfig(world: _, config: CUfunc_cache) {
        let context = world.current_context()?;
        check_cache_config(config)?;
        world.contexts[context].cache_config = config;
        Ok(())
    }

    fn cuFuncSetCacheConfig(world: _, function: CUfunction, config: CUfunc_cache) {
        world.functions.get(function.addr())?;
        check_cache_config(config)
    }

    fn cuKernelSetCacheConfig(world: _, kernel: CUkernel, config: CUfunc_cache, device: i32) {
        world.kernels.get(kernel.addr())?;
        world.device(device)?;
        check_cache_config(config)
    }
);

/// Fails unless `flags` are those of a context, with at most one way for the host to wait.
pub(super) fn check_context_flags(flags: u32) -> Status {
    let ways_to_wait = (flags & Flags::CU_CTX_SCHED_MASK.0).count_ones();
    ensure(flags & !Flags::CU_CTX_FLAGS_MASK.0 == 0 && ways_to_wait <= 1)
}

fn set_flags(world: &mut World, context: Handle, flags: u32) -> Status {
    check_context_flags(flags)?;
    world.contexts[context].flags = flags;
    Ok(())
}

fn check_cache_config(config: CUfunc_cache) -> Status {
    ensure(config.0 <= CUfunc_cache::CU_FUNC_CACHE_PREFER_EQUAL.0)
}

/// Returns a limit of the current context, and its maximum. The defaults and the maximums are those
/// of an H100.
fn limit(world: &mut World, which: CUlimit) -> Status<(&mut usize, usize)> {
    let context = world.current_context()?;
    let (default, max) = match which {
        CUlimit::CU_LIMIT_STACK_SIZE => (1024, 511 << 10),
        CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE => (8_650_752, usize::MAX),
        CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE => (8 << 20, usize::MAX),
        CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT => (2048, usize::MAX),
        CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY => (64, 128),
        CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE => (9_830_400, 32_768_000),
        _ => return Err(CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT.into()),
    };
    Ok((world.contexts[context].limits.entry(which.0).or_insert(default), max))
}
