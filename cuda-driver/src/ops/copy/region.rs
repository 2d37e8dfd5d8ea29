//! Copies of a box from one array of two or three dimensions to another.
//!
//! The user's [`Region`] counts elements. Each of its ends is checked against its [`Storage`],
//! which is linear memory or a CUDA array, and is converted to a [`DriverBox`] in the driver's
//! units. Every such copy then uses the driver's calls for three dimensions.

use std::array;
use std::ops::Range;

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUmemorytype};

use super::linear::memory_type_in_graph;
use super::queueing::{check_path, enqueue_copies, peer_devices};
use crate::base::invalid;
use crate::memory::{DeviceSlice, Use};
use crate::ordering::Access::{self, Read, Write};
use crate::stream::Stream;

/// A box to copy, and where it lies in the source and in the target.
///
/// The source and the target are each treated as an array of `N` dimensions, where `N` is 2 or 3.
/// The first dimension varies fastest in memory. So `[x, y]` is a column and a row, and the first
/// number of a shape is the pitch. All numbers count elements, not bytes.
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

/// The shape of the source or the target, and where the box starts in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct End<const N: usize> {
    origin: [usize; N],
    shape: [usize; N],
}

/// The memory of the source or the target of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub(crate) used: Use<'a>,
    pub(crate) storage: Storage,
}

/// How the elements of a [`Side`] are stored.
#[derive(Clone, Copy)]
pub(crate) enum Storage {
    /// Linear memory, given by its address and its length in elements.
    Linear(u64, usize),
    /// A CUDA array, given by its handle and its extent.
    Array(sys::CUarray, [usize; 3]),
}

/// Where the box lies in the source or the target, in the driver's units. Either the fields for
/// linear memory or those for a CUDA array are set, and the others keep their defaults.
#[derive(Default)]
struct DriverBox {
    /// In linear memory, the addresses from the box's first byte to just after its last.
    bytes: Range<u64>,
    /// In linear memory, the bytes from one row to the next.
    pitch: usize,
    /// In linear memory, the rows from one layer to the next.
    rows: usize,
    array: Option<sys::CUarray>,
    /// In a CUDA array, where the box starts. The first coordinate is in bytes.
    origin: [usize; 3],
}

impl<const N: usize> Region<N> {
    /// Creates a box of size `extent`. The box is the whole of the source and of the target, unless
    /// [`source`](Self::source) or [`target`](Self::target) says otherwise.
    pub fn new(extent: [usize; N]) -> Self {
        const { assert!(N == 2 || N == 3, "a region has two or three dimensions") };
        let whole = End { origin: [0; N], shape: extent };
        Self { extent, source: whole, target: whole }
    }

    /// Says that the source has this `shape`, and that the box starts at `origin` in it.
    pub fn source(self, origin: [usize; N], shape: [usize; N]) -> Self {
        Self { source: End { origin, shape }, ..self }
    }

    /// Says that the target has this `shape`, and that the box starts at `origin` in it.
    pub fn target(self, origin: [usize; N], shape: [usize; N]) -> Self {
        Self { target: End { origin, shape }, ..self }
    }
}

/// Extends `axes` to three dimensions, with the value `with` for a missing one.
fn padded<const N: usize>(axes: [usize; N], with: usize) -> [usize; 3] {
    array::from_fn(|axis| *axes.get(axis).unwrap_or(&with))
}

impl<const N: usize> End<N> {
    /// Checks that a box of `extent` fits this end and its `storage`, and says where it lies.
    /// Returns `None` if the box has no bytes. `name` names this end in errors.
    fn locate<T>(
        self,
        name: &str,
        extent: [usize; N],
        storage: Storage,
    ) -> Result<Option<DriverBox>> {
        let Self { origin, shape } = self;
        let error = |why| {
            invalid(format!("a box of {extent:?} at {origin:?} in a {name} of {shape:?} {why}"))
        };
        let fits_shape = |axis: usize| {
            origin[axis].checked_add(extent[axis]).is_some_and(|end| end <= shape[axis])
        };
        if !(0..N).all(fits_shape) {
            return Err(error("is out of bounds".into()));
        }
        if extent.contains(&0) || size_of::<T>() == 0 {
            return Ok(None);
        }
        let (address, len) = match storage {
            Storage::Linear(address, len) => (address, len),
            Storage::Array(array, array_extent) => {
                let mut origin = padded(origin, 0);
                if (0..3).any(|axis| origin[axis] + padded(extent, 1)[axis] > array_extent[axis]) {
                    return Err(error(format!("reaches past its extent of {array_extent:?}")));
                }
                origin[0] *= size_of::<T>();
                return Ok(Some(DriverBox { array: Some(array), origin, ..DriverBox::default() }));
            }
        };
        // The index of the element at `point`, or `None` if that overflows.
        let index_of = |point: [usize; N]| {
            (0..N).rev().try_fold(0usize, |index, axis| {
                index.checked_mul(shape[axis])?.checked_add(point[axis])
            })
        };
        let too_long = || error(format!("reaches past its {len} elements"));
        let far_corner = array::from_fn(|axis| origin[axis] + extent[axis] - 1);
        let first = index_of(origin).ok_or_else(too_long)?;
        let last = index_of(far_corner).filter(|&last| last < len).ok_or_else(too_long)?;
        let pitch = shape[0].checked_mul(size_of::<T>()).ok_or_else(too_long)?;
        let address_of = |index| address + (index * size_of::<T>()) as u64;
        let bytes = address_of(first)..address_of(last + 1);
        Ok(Some(DriverBox { bytes, pitch, rows: shape[1], ..DriverBox::default() }))
    }
}

/// Builds a `CUDA_MEMCPY3D` or a `CUDA_MEMCPY3D_PEER`, which have these fields in common. `$kinds`
/// has the memory types of the source and the target, for where they are linear memory.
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
    /// Queues a copy of a box of `source` into a box of this slice. This blocks in the same cases
    /// as [`copy_from`](Self::copy_from), and can be captured in the same cases. To copy a box to
    /// or from a plain Rust slice, use a [`scope`](crate::scope).
    ///
    /// # Errors
    ///
    /// Those of [`copy_from`](Self::copy_from), except that the lengths may differ. Also
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the box does not lie within both
    /// shapes and both slices. A slice need not cover its whole shape: it may end where the box
    /// does.
    #[doc(alias = "cuMemcpy2DAsync", alias = "cuMemcpy3DAsync", alias = "cuMemcpy3DPeerAsync")]
    #[doc(alias = "cudaMemcpy2DAsync", alias = "cudaMemcpy3DAsync")]
    #[doc(alias = "cudaMemcpy3DPeerAsync")]
    pub fn copy_region<const N: usize>(
        &mut self,
        stream: &Stream,
        source: &DeviceSlice<T>,
        region: Region<N>,
    ) -> Result<()> {
        copy_box::<T, N>(stream, source.side(Read), self.side(Write), region)
    }

    /// This slice as the source or the target of a copy of a box.
    pub(crate) fn side(&self, access: Access) -> Side<'_> {
        Side { used: self.used(access), storage: Storage::Linear(self.address(), self.len()) }
    }
}

/// Checks and queues a copy of a box of `T`s. Either side may be linear memory or a CUDA array.
pub(crate) fn copy_box<T, const N: usize>(
    stream: &Stream,
    source: Side,
    target: Side,
    region: Region<N>,
) -> Result<()> {
    let from = region.source.locate::<T>("source", region.extent, source.storage)?;
    let to = region.target.locate::<T>("target", region.extent, target.storage)?;
    let (Some(from), Some(to)) = (from, to) else { return Ok(()) };
    if from.bytes.start < to.bytes.end && to.bytes.start < from.bytes.end {
        return Err(invalid(format!("the bytes {:x?} and {:x?} overlap", from.bytes, to.bytes)));
    }
    let mut extent = padded(region.extent, 1);
    extent[0] *= size_of::<T>();

    let uses = [source.used, target.used];
    check_path(stream, uses)?;
    let queue = || match peer_devices(stream, source.used, target.used) {
        None => {
            let kinds = if stream.is_captured() {
                uses.map(|used| memory_type_in_graph(used.memory.kind()))
            } else {
                [CUmemorytype::CU_MEMORYTYPE_UNIFIED; 2]
            };
            let copy = describe!(CUDA_MEMCPY3D, from, to, extent, kinds,);
            // SAFETY: both boxes lie within their memory, which `enqueue_copies` keeps alive for
            // the stream.
            unsafe { sys::cuMemcpy3DAsync_v2(&copy, stream.as_raw()) }
        }
        Some([from_device, to_device]) => {
            let kinds = [CUmemorytype::CU_MEMORYTYPE_DEVICE; 2];
            let copy = describe!(
                CUDA_MEMCPY3D_PEER, from, to, extent, kinds,
                srcContext: from_device.as_raw(),
                dstContext: to_device.as_raw(),
            );
            // SAFETY: as above, and the contexts are those of the two ends.
            unsafe { sys::cuMemcpy3DPeerAsync(&copy, stream.as_raw()) }
        }
    };
    enqueue_copies(stream, &uses, queue)
        .map_err(|error| error.context(format!("copying {region:?}")))
}
