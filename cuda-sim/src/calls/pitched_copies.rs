//! The calls that copy a box of rows, to and from linear memory and arrays. Each copy is split into
//! plain copies.

use std::ffi::c_void;

use cuda_sys::driver::{
    CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUarray, CUmemorytype, CUstream,
};

use super::arguments::input;
use super::copies::{End, LinearCopy, check_peer_copy, copy, copy_all};
use super::entry::exports;
use crate::process::Locked;
use crate::ptx::Image;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::table::Handle;
use crate::world::World;

/// Reads any of the driver's descriptions of a copy. It is a macro because their types have the
/// same fields and no common trait. The fields that a 2D copy lacks are given as arguments.
macro_rules! box_copy {
    ($copy:ident) => {
        box_copy!($copy, $copy.Depth, [$copy.dstZ, $copy.srcZ], [$copy.dstHeight, $copy.srcHeight])
    };
    ($copy:ident, $depth:expr, $z:expr, $heights:expr) => {
        BoxCopy {
            to: Side {
                kind: $copy.dstMemoryType,
                host: $copy.dstHost,
                device: $copy.dstDevice,
                array: $copy.dstArray,
                origin: [$copy.dstXInBytes, $copy.dstY, $z[0]],
                pitch: $copy.dstPitch,
                height: $heights[0],
            },
            from: Side {
                kind: $copy.srcMemoryType,
                host: $copy.srcHost,
                device: $copy.srcDevice,
                array: $copy.srcArray,
                origin: [$copy.srcXInBytes, $copy.srcY, $z[1]],
                pitch: $copy.srcPitch,
                height: $heights[1],
            },
            extent: [$copy.WidthInBytes, $copy.Height, $depth],
        }
    };
}

exports!(
    fn cuMemcpy2D_v2(world: _, copy: *const CUDA_MEMCPY2D) {
        BoxCopy::flat(input(copy)?).run(world, None)
    }

    fn cuMemcpy2DUnaligned_v2(world: _, copy: *const CUDA_MEMCPY2D) {
        BoxCopy::flat(input(copy)?).run(world, None)
    }

    fn cuMemcpy2DAsync_v2(world: _, copy: *const CUDA_MEMCPY2D, stream: CUstream) {
        BoxCopy::flat(input(copy)?).run(world, Some(stream.addr()))
    }

    fn cuMemcpy3D_v2(world: _, copy: *const CUDA_MEMCPY3D) {
        let copy = input(copy)?;
        box_copy!(copy).run(world, None)
    }

    fn cuMemcpy3DAsync_v2(world: _, copy: *const CUDA_MEMCPY3D, stream: CUstream) {
        let copy = input(copy)?;
        box_copy!(copy).run(world, Some(stream.addr()))
    }

    fn cuMemcpy3DPeerAsync(world: _, copy: *const CUDA_MEMCPY3D_PEER, stream: CUstream) {
        let copy = input(copy)?;
        check_peer_copy(world, [copy.dstContext, copy.srcContext], stream)?;
        box_copy!(copy).run(world, Some(stream.addr()))
    }

    fn cuMemcpyHtoA_v2(world: _, to: CUarray, offset: usize, from: *const c_void, len: usize) {
        let to = in_first_row(world, to, offset, len)?;
        copy(world, to, End::host(from), len, None)
    }

    fn cuMemcpyAtoH_v2(world: _, to: *mut c_void, from: CUarray, offset: usize, len: usize) {
        let from = in_first_row(world, from, offset, len)?;
        copy(world, End::host(to), from, len, None)
    }

    fn cuMemcpyDtoA_v2(world: _, to: CUarray, offset: usize, from: u64, len: usize) {
        let to = in_first_row(world, to, offset, len)?;
        copy(world, to, End::device(from), len, None)
    }

    fn cuMemcpyAtoD_v2(world: _, to: u64, from: CUarray, offset: usize, len: usize) {
        let from = in_first_row(world, from, offset, len)?;
        copy(world, End::device(to), from, len, None)
    }
);

/// The source or the destination of a [`BoxCopy`]. `kind` says which of the next three fields
/// counts.
struct Side {
    kind: CUmemorytype,
    host: *const c_void,
    device: u64,
    array: CUarray,
    /// Where the box starts. Like the extent, this counts bytes, rows and planes.
    origin: [usize; 3],
    /// The bytes in a row of linear memory.
    pitch: usize,
    /// The rows in a plane of linear memory.
    height: usize,
}

impl Side {
    /// Checks that a box of this `extent` fits, and returns the start of each of its rows.
    fn rows(
        &self,
        world: &mut World,
        extent: [usize; 3],
    ) -> Status<impl Iterator<Item = End> + use<>> {
        let [x, y, z] = self.origin;
        let [_, rows, depth] = extent;
        let (mut pitch, mut height) = (self.pitch, self.height);
        let base = match self.kind {
            CUmemorytype::CU_MEMORYTYPE_HOST => End::host(self.host),
            CUmemorytype::CU_MEMORYTYPE_DEVICE => End::device(self.device),
            CUmemorytype::CU_MEMORYTYPE_UNIFIED => End::unified(self.device),
            CUmemorytype::CU_MEMORYTYPE_ARRAY => {
                let image = array_with_box(world, self.array, self.origin, extent)?;
                (pitch, height) = (image.pitch as usize, image.extent[1] as usize);
                End::device(image.address)
            }
            _ => return Err(INVALID_VALUE.into()),
        };
        ensure(pitch <= i32::MAX as usize && (rows.max(depth) <= 1 || fits(x, extent[0], pitch)))?;
        ensure(depth <= 1 || fits(y, rows, height))?;
        let start = move |plane: usize, row: usize| {
            let plane = z.saturating_add(plane).saturating_mul(height);
            base.offset(plane.saturating_add(y).saturating_add(row).saturating_mul(pitch)).offset(x)
        };
        Ok((0..depth).flat_map(move |plane| (0..rows).map(move |row| start(plane, row))))
    }
}

struct BoxCopy {
    to: Side,
    from: Side,
    extent: [usize; 3],
}

impl BoxCopy {
    fn flat(copy: &CUDA_MEMCPY2D) -> Self {
        box_copy!(copy, 1, [0; 2], [0; 2])
    }

    /// Returns a copy for each run of rows that are consecutive at both ends.
    fn split(&self, world: &mut World) -> Status<Vec<LinearCopy>> {
        let len = self.extent[0];
        let mut runs = Vec::<LinearCopy>::new();
        for (to, from) in self.to.rows(world, self.extent)?.zip(self.from.rows(world, self.extent)?)
        {
            match runs.last_mut() {
                Some(run) if (run.to.offset(run.len), run.from.offset(run.len)) == (to, from) => {
                    run.len += len;
                }
                _ => runs.push(LinearCopy { to, from, len }),
            }
        }
        Ok(runs)
    }

    /// Queues or captures the copy. `stream` is `None` for a synchronous call.
    ///
    /// # Safety
    ///
    /// Each row must meet the requirements of [`copy`].
    unsafe fn run(&self, world: &mut Locked, stream: Option<Handle>) -> Status {
        let runs = self.split(world)?;
        // SAFETY: the caller guarantees that each row meets the requirements.
        unsafe { copy_all(world, &runs, stream) }
    }
}

/// Reads the description of a graph node's copy, which is modelled only if its bytes are
/// consecutive.
pub(super) fn single_row(world: &mut World, copy: &CUDA_MEMCPY3D) -> Status<LinearCopy> {
    ensure(![copy.WidthInBytes, copy.Height, copy.Depth].contains(&0))?;
    match <[_; 1]>::try_from(box_copy!(copy).split(world)?) {
        Ok([run]) => Ok(run),
        Err(_) => Err(Failure::not_modelled("a pitched copy in a graph node")),
    }
}

fn fits(start: usize, len: usize, limit: usize) -> bool {
    start.checked_add(len).is_some_and(|end| end <= limit)
}

/// Returns the image of `array`. Fails unless the box at `origin` is inside it.
fn array_with_box(
    world: &mut World,
    array: CUarray,
    origin: [usize; 3],
    extent: [usize; 3],
) -> Status<Image> {
    let image = world.arrays.get(array.addr())?.image;
    let limits = [image.pitch as usize, image.extent[1] as usize, image.extent[2] as usize];
    ensure((0..3).all(|axis| fits(origin[axis], extent[axis], limits[axis])))?;
    Ok(image)
}

fn in_first_row(world: &mut World, array: CUarray, offset: usize, len: usize) -> Status<End> {
    let image = array_with_box(world, array, [offset, 0, 0], [len, 1, 1])?;
    Ok(End::device(image.address).offset(offset))
}
