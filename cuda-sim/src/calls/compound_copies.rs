//! The calls for pitched and batched copies, which are split into plain copies.

use std::ffi::c_void;

use cuda_sys::driver::{
    CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUmemcpyAttributes, CUmemcpySrcAccessOrder as Order,
    CUmemorytype, CUstream,
};

use super::arguments::{array, input};
use super::copies::{End, LinearCopy, check_peer_copy, copy};
use super::entry::exports;
use crate::process::Locked;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::table::Handle;
use crate::world::StreamKind;

/// Splits a `CUDA_MEMCPY3D` or a `CUDA_MEMCPY3D_PEER` into one copy for each row. It is a macro
/// because the two types have the same fields and no common trait.
macro_rules! split_into_rows {
    ($copy:ident) => {{
        let extent = [$copy.WidthInBytes, $copy.Height, $copy.Depth];
        let from = parse_end($copy.srcMemoryType, $copy.srcHost, $copy.srcDevice)?;
        let to = parse_end($copy.dstMemoryType, $copy.dstHost, $copy.dstDevice)?;
        let from_origin = [$copy.srcXInBytes, $copy.srcY, $copy.srcZ];
        let to_origin = [$copy.dstXInBytes, $copy.dstY, $copy.dstZ];
        let from = row_starts(from, from_origin, [$copy.srcPitch, $copy.srcHeight], extent)?;
        let to = row_starts(to, to_origin, [$copy.dstPitch, $copy.dstHeight], extent)?;
        let len = $copy.WidthInBytes;
        Vec::from_iter(to.zip(from).map(|(to, from)| LinearCopy { to, from, len }))
    }};
}

exports!(
    fn cuMemcpy3DAsync_v2(world: _, description: *const CUDA_MEMCPY3D, stream: CUstream) {
        let description = input(description)?;
        copy_all(world, &split_into_rows!(description), stream.addr())
    }

    fn cuMemcpy3DPeerAsync(world: _, description: *const CUDA_MEMCPY3D_PEER, stream: CUstream) {
        let description = input(description)?;
        check_peer_copy(world, [description.dstContext, description.srcContext], stream)?;
        copy_all(world, &split_into_rows!(description), stream.addr())
    }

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

/// Reads the description of a graph node's copy, which is modelled only if it is a single row.
pub(super) fn single_row(copy: &CUDA_MEMCPY3D) -> Status<LinearCopy> {
    if [copy.Height, copy.Depth] != [1; 2] || [copy.srcY, copy.srcZ, copy.dstY, copy.dstZ] != [0; 4]
    {
        return Err(Failure::not_modelled("a pitched copy in a graph node"));
    }
    let from = parse_end(copy.srcMemoryType, copy.srcHost, copy.srcDevice)?;
    let to = parse_end(copy.dstMemoryType, copy.dstHost, copy.dstDevice)?;
    ensure(copy.WidthInBytes > 0)?;
    Ok(LinearCopy {
        to: to.offset(copy.dstXInBytes),
        from: from.offset(copy.srcXInBytes),
        len: copy.WidthInBytes,
    })
}

/// Picks the `host` pointer or the device `address` of a description, as its memory type says.
fn parse_end(kind: CUmemorytype, host: *const c_void, address: u64) -> Status<End> {
    match kind {
        CUmemorytype::CU_MEMORYTYPE_HOST => Ok(End::host(host)),
        CUmemorytype::CU_MEMORYTYPE_DEVICE => Ok(End::device(address)),
        CUmemorytype::CU_MEMORYTYPE_UNIFIED => Ok(End::unified(address)),
        CUmemorytype::CU_MEMORYTYPE_ARRAY => Err(Failure::not_modelled("CUDA arrays")),
        _ => Err(INVALID_VALUE.into()),
    }
}

/// Returns the start of each row of a box. The box begins at `[x, y, z]` in memory that has `pitch`
/// bytes in a row and `height` rows in a layer.
fn row_starts(
    base: End,
    [x, y, z]: [usize; 3],
    [pitch, height]: [usize; 2],
    [width, rows, depth]: [usize; 3],
) -> Status<impl Iterator<Item = End>> {
    let fits = |start: usize, len, limit| start.checked_add(len).is_some_and(|end| end <= limit);
    ensure(pitch <= i32::MAX as usize && (rows.max(depth) <= 1 || fits(x, width, pitch)))?;
    ensure(depth <= 1 || fits(y, rows, height))?;
    let start = move |layer, row| base.offset(((z + layer) * height + y + row) * pitch + x);
    Ok((0..depth).flat_map(move |layer| (0..rows).map(move |row| start(layer, row))))
}

/// Validates and queues a batch of copies.
///
/// # Safety
///
/// `to` and `from` must each be null or have an address for each of `lens`. Each copy must meet the
/// requirements of [`copy`].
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
    unsafe { copy_all(world, &copies, given_stream) }
}

/// Queues all of the `copies`, or none of them if any is out of bounds.
///
/// # Safety
///
/// Each copy must meet the requirements of [`copy`].
unsafe fn copy_all(world: &mut Locked, copies: &[LinearCopy], stream: Handle) -> Status {
    for row in copies.iter().filter(|row| row.len > 0) {
        row.classify(world)?;
    }
    for row in copies {
        // SAFETY: the caller guarantees that each copy meets the requirements.
        unsafe { copy(world, row.to, row.from, row.len, Some(stream)) }?;
    }
    Ok(())
}
