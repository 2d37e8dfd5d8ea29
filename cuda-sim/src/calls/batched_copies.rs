//! The calls for batches of copies, which are split into plain copies.

use cuda_sys::driver::{CUmemcpyAttributes, CUmemcpySrcAccessOrder as Order, CUstream};

use super::arguments::array;
use super::copies::{End, LinearCopy, copy_all};
use super::entry::exports;
use crate::process::Locked;
use crate::report::{Failure, Status, ensure};
use crate::table::Handle;
use crate::world::StreamKind;

exports!(
    fn cuMemcpyBatchAsync(
        world: _,
        to: *mut u64,
        from: *mut u64,
        lens: *mut usize,
        count: usize,
        attributes: *mut CUmemcpyAttributes,
        _attribute_indices: *mut usize,
        attribute_count: usize,
        _failed_index: *mut usize,
        stream: CUstream,
    ) {
        let attributes = array(attributes, attribute_count)?;
        copy_batch(world, to, from, array(lens, count)?, attributes, stream.addr())
    }

    fn cuMemcpyBatchAsync_v2(
        world: _,
        to: *mut u64,
        from: *mut u64,
        lens: *mut usize,
        count: usize,
        attributes: *mut CUmemcpyAttributes,
        _attribute_indices: *mut usize,
        attribute_count: usize,
        stream: CUstream,
    ) {
        let attributes = array(attributes, attribute_count)?;
        copy_batch(world, to, from, array(lens, count)?, attributes, stream.addr())
    }
);

/// Validates and queues a batch of copies.
///
/// # Safety
///
/// `to` and `from` must each be null or have an address for each of `lens`. Each copy must meet the
/// requirements of [`copy_all`].
unsafe fn copy_batch(
    world: &mut Locked,
    to: *const u64,
    from: *const u64,
    lens: &[usize],
    attributes: &[CUmemcpyAttributes],
    given_stream: Handle,
) -> Status {
    // SAFETY: the array is null or as long as `lens`.
    let to = unsafe { array(to, lens.len()) }?;
    // SAFETY: the array is null or as long as `lens`.
    let from = unsafe { array(from, lens.len()) }?;
    let stream = world.resolve_stream(given_stream)?;
    let has_order = |attributes: &CUmemcpyAttributes| {
        attributes.srcAccessOrder != Order::CU_MEMCPY_SRC_ACCESS_ORDER_INVALID
    };
    ensure(!lens.is_empty() && !attributes.is_empty() && attributes.iter().all(has_order))?;
    ensure(world.streams[stream].kind != StreamKind::Legacy)?;
    if world.capture_point(stream)?.is_some() {
        return Err(Failure::not_modelled("a batch of copies in a capture"));
    }
    let copies = Vec::from_iter((0..lens.len()).map(|index| LinearCopy {
        to: End::unified(to[index]),
        from: End::unified(from[index]),
        len: lens[index],
    }));
    // SAFETY: the caller guarantees that each copy meets the requirements.
    unsafe { copy_all(world, &copies, Some(given_stream)) }
}
