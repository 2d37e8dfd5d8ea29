//! Copies of a box from one array of two or three dimensions to another.

use std::array;
use std::ops::Range;

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUmemorytype};

use super::linear::memory_type_in_graph;
use super::queueing::{check_path, enqueue_copies, peer_devices};
use crate::base::invalid;
use crate::memory::{DeviceSlice, Use};
use crate::ordering::Access;
use crate::ordering::Access::{Read, Write};
use crate::stream::Stream;

/// A box to copy, and where it lies in the source and in the target.
///
/// Each end is an array of `N` dimensions, two or three, whose first runs fastest. So `[x, y]` is a
/// column and a row, and the first number of a shape is the pitch. All numbers count elements.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::{Device, OwnedSlice, Region};
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let (mut image, mut tile) = (OwnedSlice::uninit(&device, 9)?, OwnedSlice::uninit(&device, 4)?);
/// image.copy_from_slice(&stream, &[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
/// tile.copy_region(&stream, &image, Region::new([2, 2]).source([1, 1], [3, 3]))?;
/// assert_eq!(tile.to_vec(&stream)?, [5, 6, 8, 9]);
/// # Ok::<(), cuda_driver::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Region<const N: usize> {
    extent: [usize; N],
    source: End<N>,
    target: End<N>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct End<const N: usize> {
    origin: [usize; N],
    shape: [usize; N],
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub(crate) used: Use<'a>,
    pub(crate) storage: Storage,
}

#[derive(Clone, Copy)]
pub(crate) enum Storage {
    /// With its length in elements.
    Linear(u64, usize),
    /// With its extent.
    Array(sys::CUarray, [usize; 3]),
}

/// Where the box lies in one end, as the driver takes that.
#[derive(Default)]
struct Located {
    /// In linear memory: its first byte to the one after its last, the bytes from row to row, and
    /// the rows from slice to slice.
    bytes: Range<u64>,
    pitch: usize,
    rows: usize,
    /// Or else the array, and the box's origin in that, with x in bytes.
    array: Option<sys::CUarray>,
    origin: [usize; 3],
}

impl<const N: usize> Region<N> {
    /// A box of `extent`, which is the whole of both arrays until they are described.
    pub fn new(extent: [usize; N]) -> Self {
        const { assert!(N == 2 || N == 3, "a region has two or three dimensions") };
        let whole = End { origin: [0; N], shape: extent };
        Self { extent, source: whole, target: whole }
    }

    /// The box starts at `origin` in a source of `shape`.
    pub fn source(self, origin: [usize; N], shape: [usize; N]) -> Self {
        Self { source: End { origin, shape }, ..self }
    }

    /// The box starts at `origin` in a target of `shape`.
    pub fn target(self, origin: [usize; N], shape: [usize; N]) -> Self {
        Self { target: End { origin, shape }, ..self }
    }
}

fn padded<const N: usize>(axes: [usize; N], with: usize) -> [usize; 3] {
    array::from_fn(|axis| *axes.get(axis).unwrap_or(&with))
}

impl<const N: usize> End<N> {
    /// None if the box is empty.
    fn locate<T>(
        self,
        name: &str,
        extent: [usize; N],
        storage: Storage,
    ) -> Result<Option<Located>> {
        let Self { origin, shape } = self;
        let refuse = |why| {
            invalid(format!("a box of {extent:?} at {origin:?} in a {name} of {shape:?} {why}"))
        };
        if (0..N)
            .any(|axis| origin[axis].checked_add(extent[axis]).is_none_or(|end| end > shape[axis]))
        {
            return Err(refuse("is out of bounds".into()));
        }
        if extent.contains(&0) || size_of::<T>() == 0 {
            return Ok(None);
        }
        let (address, len) = match storage {
            Storage::Linear(address, len) => (address, len),
            Storage::Array(array, own) => {
                let mut origin = padded(origin, 0);
                if (0..3).any(|axis| origin[axis] + padded(extent, 1)[axis] > own[axis]) {
                    return Err(refuse(format!("reaches past its extent of {own:?}")));
                }
                origin[0] *= size_of::<T>();
                return Ok(Some(Located { array: Some(array), origin, ..Located::default() }));
            }
        };
        let index = |point: [usize; N]| {
            (0..N).rev().try_fold(0usize, |index, axis| {
                index.checked_mul(shape[axis])?.checked_add(point[axis])
            })
        };
        let last = index(array::from_fn(|axis| origin[axis] + extent[axis] - 1));
        let (Some(first), Some(last), Some(pitch)) =
            (index(origin), last.filter(|&last| last < len), shape[0].checked_mul(size_of::<T>()))
        else {
            return Err(refuse(format!("reaches past its {len} elements")));
        };
        let address = |index| address + (index * size_of::<T>()) as u64;
        let bytes = address(first)..address(last + 1);
        Ok(Some(Located { bytes, pitch, rows: shape[1], ..Located::default() }))
    }
}

/// The fields that both of the driver's descriptions have.
macro_rules! describe {
    ($type:ident, $from:ident, $to:ident, $extent:ident, $kinds:expr, $($more:tt)*) => {
        sys::$type {
            srcMemoryType: $from.array.map_or($kinds[0], |_| CUmemorytype::CU_MEMORYTYPE_ARRAY),
            srcArray: $from.array.unwrap_or_default(),
            srcXInBytes: $from.origin[0],
            srcY: $from.origin[1],
            srcZ: $from.origin[2],
            srcDevice: $from.bytes.start,
            srcPitch: $from.pitch,
            srcHeight: $from.rows,
            dstMemoryType: $to.array.map_or($kinds[1], |_| CUmemorytype::CU_MEMORYTYPE_ARRAY),
            dstArray: $to.array.unwrap_or_default(),
            dstXInBytes: $to.origin[0],
            dstY: $to.origin[1],
            dstZ: $to.origin[2],
            dstDevice: $to.bytes.start,
            dstPitch: $to.pitch,
            dstHeight: $to.rows,
            WidthInBytes: $extent[0],
            Height: $extent[1],
            Depth: $extent[2],
            $($more)*
            ..Default::default()
        }
    };
}

impl<T: Pod> DeviceSlice<T> {
    /// Queues a copy of a box of `source` into a box of this. It blocks and can be captured as
    /// [`copy_from`](Self::copy_from). For a plain slice, use a [`scope`](crate::scope).
    ///
    /// # Errors
    ///
    /// As `copy_from`, and [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the box does
    /// not lie within both shapes and both slices. A slice may end where the box does.
    #[doc(alias = "cuMemcpy2DAsync", alias = "cuMemcpy3DAsync", alias = "cuMemcpy3DPeerAsync")]
    pub fn copy_region<const N: usize>(
        &mut self,
        stream: &Stream,
        source: &DeviceSlice<T>,
        region: Region<N>,
    ) -> Result<()> {
        copy_box::<T, N>(stream, source.side(Read), self.side(Write), region)
    }

    pub(crate) fn side(&self, access: Access) -> Side<'_> {
        Side { used: self.used(access), storage: Storage::Linear(self.address(), self.len()) }
    }
}

/// Queues a copy of a box of `T`s.
pub(crate) fn copy_box<T, const N: usize>(
    stream: &Stream,
    source: Side,
    target: Side,
    region: Region<N>,
) -> Result<()> {
    let from = region.source.locate::<T>("source", region.extent, source.storage)?;
    let to = region.target.locate::<T>("target", region.extent, target.storage)?;
    let Some((from, to)) = from.zip(to) else { return Ok(()) };
    if from.bytes.start < to.bytes.end && to.bytes.start < from.bytes.end {
        return Err(invalid(format!("the bytes {:x?} and {:x?} overlap", from.bytes, to.bytes)));
    }
    let mut extent = padded(region.extent, 1);
    extent[0] *= size_of::<T>();

    let (uses, raw) = ([source.used, target.used], stream.as_raw());
    check_path(stream, uses)?;
    // SAFETY: both boxes lie in their ends, which stay live until the stream is done.
    let queue = || unsafe {
        let Some([a, b]) = peer_devices(stream, uses[0], uses[1]) else {
            let kinds = uses.map(|used| match stream.is_captured() {
                true => memory_type_in_graph(used.memory.kind()),
                false => CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            });
            return sys::cuMemcpy3DAsync_v2(
                &describe!(CUDA_MEMCPY3D, from, to, extent, kinds,),
                raw,
            );
        };
        let (kinds, a, b) = ([CUmemorytype::CU_MEMORYTYPE_DEVICE; 2], a.as_raw(), b.as_raw());
        let copy = describe!(
            CUDA_MEMCPY3D_PEER, from, to, extent, kinds, srcContext: a, dstContext: b,
        );
        sys::cuMemcpy3DPeerAsync(&copy, raw)
    };
    enqueue_copies(stream, &uses, queue)
        .map_err(|error| error.context(format!("copying {region:?}")))
}
