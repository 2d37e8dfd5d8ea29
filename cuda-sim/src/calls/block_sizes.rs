//! The calls that count the blocks that fit on an SM, and that suggest a block size. Their one flag
//! is about caching, and has no effect.

use cuda_sys::driver::{CUdevice_attribute as Attribute, CUfunction, CUoccupancyB2DSize};

use super::arguments::{check_flags, output};
use super::devices::limit;
use super::entry::exports;
use super::functions::{blocks_per_sm, max_threads};
use super::libraries::resolve_function;
use crate::process::Locked;
use crate::report::{Status, ensure};

exports!(
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        world: _,
        blocks: *mut i32,
        function: CUfunction,
        threads: i32,
        shared_bytes: usize,
    ) {
        let function = resolve_function(world, function.addr(), None)?;
        output(blocks)?.set(blocks_per_sm(world, function, threads, shared_bytes)? as i32)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        world: _,
        blocks: *mut i32,
        function: CUfunction,
        threads: i32,
        shared_bytes: usize,
        flags: u32,
    ) {
        check_flags(flags, 1, 1)?;
        let function = resolve_function(world, function.addr(), None)?;
        output(blocks)?.set(blocks_per_sm(world, function, threads, shared_bytes)? as i32)
    }

    fn cuOccupancyMaxPotentialBlockSize(
        world: _,
        blocks: *mut i32,
        threads: *mut i32,
        function: CUfunction,
        shared_bytes_for: CUoccupancyB2DSize,
        shared_bytes: usize,
        max_threads: i32,
    ) {
        let best = suggest(world, function, shared_bytes_for, shared_bytes, max_threads)?;
        output(blocks)?.set(best.blocks)?;
        output(threads)?.set(best.threads)
    }

    fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        world: _,
        blocks: *mut i32,
        threads: *mut i32,
        function: CUfunction,
        shared_bytes_for: CUoccupancyB2DSize,
        shared_bytes: usize,
        max_threads: i32,
        flags: u32,
    ) {
        check_flags(flags, 1, 1)?;
        let best = suggest(world, function, shared_bytes_for, shared_bytes, max_threads)?;
        output(blocks)?.set(best.blocks)?;
        output(threads)?.set(best.threads)
    }
);

/// A block size, and how many such blocks fill the device. Both are 0 if no block fits.
#[derive(Default)]
struct Suggestion {
    blocks: i32,
    threads: i32,
}

/// Finds the largest of the block sizes with which most threads fit on the device. A `thread_limit`
/// of 0 means no limit. If `shared_bytes_for` is given, it replaces `shared_bytes`.
///
/// # Safety
///
/// `shared_bytes_for` must be safe to call with any block size.
unsafe fn suggest(
    world: &mut Locked,
    function: CUfunction,
    shared_bytes_for: CUoccupancyB2DSize,
    shared_bytes: usize,
    thread_limit: i32,
) -> Status<Suggestion> {
    ensure(thread_limit >= 0)?;
    let function = resolve_function(world, function.addr(), None)?;
    let mut largest = max_threads(world, function)? as i32;
    if thread_limit > 0 {
        largest = largest.min(thread_limit);
    }
    let warp_size = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE).max(1) as i32;
    let sms = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) as i32;
    let mut best = Suggestion::default();
    let sizes = (1..=largest).rev().filter(|&size| size == largest || size % warp_size == 0);
    for threads in sizes {
        let shared_bytes = match shared_bytes_for {
            // SAFETY: the caller guarantees that the function can be called.
            Some(bytes_for) => world.unlocked(|| unsafe { bytes_for(threads) }),
            None => shared_bytes,
        };
        let blocks = sms * blocks_per_sm(world, function, threads, shared_bytes)? as i32;
        if blocks * threads > best.blocks * best.threads {
            best = Suggestion { blocks, threads };
        }
    }
    Ok(best)
}
