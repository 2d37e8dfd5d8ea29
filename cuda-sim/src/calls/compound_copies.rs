//! Pitched and batched copies, each as the plain copies that it is made of.

use cuda_sys::driver::{
    CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUmemcpyAttributes, CUmemcpySrcAccessOrder as Order,
    CUmemorytype, CUstream,
};

use super::array;
use super::copies::{End, any, check_peer_copy, copy, device, place};
use crate::process::Locked;
use crate::ptx::Access;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Handle, Role};

/// Makes the copy that either of the driver's descriptions asks for.
macro_rules! pitched {
    ($world:ident, $c:ident, $stream:ident) => {{
        let extent = [$c.WidthInBytes, $c.Height, $c.Depth];
        let from = end($c.srcMemoryType, $c.srcHost.expose_provenance(), $c.srcDevice)?;
        let to = end($c.dstMemoryType, $c.dstHost.expose_provenance(), $c.dstDevice)?;
        let from =
            rows(from, [$c.srcXInBytes, $c.srcY, $c.srcZ], [$c.srcPitch, $c.srcHeight], extent)?;
        let to = rows(to, [$c.dstXInBytes, $c.dstY, $c.dstZ], [$c.dstPitch, $c.dstHeight], extent)?;
        copy_all(
            $world,
            &Vec::from_iter(to.zip(from).map(|(to, from)| (to, from, extent[0]))),
            $stream.addr(),
        )
    }};
}

exports! { w;
    cuMemcpy3DAsync_v2(description: *const CUDA_MEMCPY3D, stream: CUstream) => {
        let description = &array(description, 1)?[0];
        pitched!(w, description, stream)
    };
    cuMemcpy3DPeerAsync(description: *const CUDA_MEMCPY3D_PEER, stream: CUstream) => {
        let description = &array(description, 1)?[0];
        check_peer_copy(w, [description.dstContext, description.srcContext], stream)?;
        pitched!(w, description, stream)
    };
    cuMemcpyBatchAsync(
        to: *mut u64, from: *mut u64, lens: *mut usize, count: usize, how: *mut CUmemcpyAttributes,
        _firsts: *mut usize, groups: usize, _failed: *mut usize, stream: CUstream,
    ) => batch(w, [to, from], array(lens, count)?, array(how, groups)?, stream.addr());
    cuMemcpyBatchAsync_v2(
        to: *mut u64, from: *mut u64, lens: *mut usize, count: usize, how: *mut CUmemcpyAttributes,
        _firsts: *mut usize, groups: usize, stream: CUstream,
    ) => batch(w, [to, from], array(lens, count)?, array(how, groups)?, stream.addr());
}

/// The destination, the source and the length of a node's copy.
pub(super) fn only_row(c: &CUDA_MEMCPY3D) -> Status<(End, End, usize)> {
    if [c.Height, c.Depth] != [1; 2] || [c.srcY, c.srcZ, c.dstY, c.dstZ] != [0; 4] {
        return Err(Failure::not_modelled("is given a pitched copy, which is"));
    }
    let from = end(c.srcMemoryType, c.srcHost.expose_provenance(), c.srcDevice)?;
    let to = end(c.dstMemoryType, c.dstHost.expose_provenance(), c.dstDevice)?;
    ensure(c.WidthInBytes > 0)?;
    Ok((to.offset(c.dstXInBytes), from.offset(c.srcXInBytes), c.WidthInBytes))
}

fn end(kind: CUmemorytype, host: usize, address: u64) -> Status<End> {
    match kind {
        CUmemorytype::CU_MEMORYTYPE_HOST => Ok(any(host as u64)),
        CUmemorytype::CU_MEMORYTYPE_DEVICE => Ok(device(address)),
        CUmemorytype::CU_MEMORYTYPE_UNIFIED => Ok(any(address)),
        CUmemorytype::CU_MEMORYTYPE_ARRAY => {
            Err(Failure::not_modelled("is given an array, which is"))
        }
        _ => Err(INVALID_VALUE.into()),
    }
}

/// The start of each row of a box.
fn rows(
    base: End,
    [x, y, z]: [usize; 3],
    [pitch, height]: [usize; 2],
    [width, rows, depth]: [usize; 3],
) -> Status<impl Iterator<Item = End>> {
    let fits = |start: usize, len, room| start.checked_add(len).is_some_and(|end| end <= room);
    ensure(pitch <= i32::MAX as usize && (rows.max(depth) <= 1 || fits(x, width, pitch)))?;
    ensure(depth <= 1 || fits(y, rows, height))?;
    let start = move |layer, row| base.offset(((z + layer) * height + y + row) * pitch + x);
    Ok((0..depth).flat_map(move |layer| (0..rows).map(move |row| start(layer, row))))
}

/// # Safety
///
/// As [`copy`], for each. Both arrays must have an address for each of `lens`.
unsafe fn batch(
    world: &mut Locked,
    [to, from]: [*mut u64; 2],
    lens: &[usize],
    attributes: &[CUmemcpyAttributes],
    given: Handle,
) -> Status {
    // SAFETY: the caller vouches for both arrays.
    let (to, from) = unsafe { (array(to, lens.len())?, array(from, lens.len())?) };
    let stream = world.stream(given)?;
    let has_order = |group: &CUmemcpyAttributes| {
        group.srcAccessOrder != Order::CU_MEMCPY_SRC_ACCESS_ORDER_INVALID
    };
    ensure(!to.is_empty() && !attributes.is_empty() && attributes.iter().all(has_order))?;
    ensure(world.streams[stream].role != Role::Legacy)?;
    if world.captured(stream)?.is_some() {
        return Err(Failure::not_modelled("is captured, which is"));
    }
    let copies = Vec::from_iter((0..to.len()).map(|at| (any(to[at]), any(from[at]), lens[at])));
    // SAFETY: the caller vouches for them.
    unsafe { copy_all(world, &copies, given) }
}

/// Queues all, or none if one is out of bounds.
///
/// # Safety
///
/// As [`copy`], for each.
unsafe fn copy_all(world: &mut Locked, copies: &[(End, End, usize)], stream: Handle) -> Status {
    for &(to, from, len) in copies.iter().filter(|(.., len)| *len > 0) {
        place(world, to, len, Access::Write)?;
        place(world, from, len, Access::Read)?;
    }
    // SAFETY: the caller vouches for them.
    copies
        .iter()
        .try_for_each(|&(to, from, len)| unsafe { copy(world, to, from, len, Some(stream)) })
}
