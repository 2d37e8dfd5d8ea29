//! Copies of a box from one array of two or three dimensions to another.

use std::array;

use cuda_sys::driver::{self as sys, CUmemorytype};

use super::{invalid, peers, submit};
use crate::ordering::Access::{Read, Write};
use crate::{DeviceSlice, Pod, Result, Stream};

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

/// One end as the driver takes it, in bytes.
struct Pitched {
    /// Of the box's first byte, and of the one after its last.
    start: u64,
    end: u64,
    pitch: usize,
    rows: usize,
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

impl<const N: usize> End<N> {
    /// None if the box is empty.
    fn locate<T: Pod>(
        self,
        name: &str,
        extent: [usize; N],
        memory: &DeviceSlice<T>,
    ) -> Result<Option<Pitched>> {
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
        let index = |point: [usize; N]| {
            (0..N).rev().try_fold(0usize, |index, axis| {
                index.checked_mul(shape[axis])?.checked_add(point[axis])
            })
        };
        let last = index(array::from_fn(|axis| origin[axis] + extent[axis] - 1));
        let (Some(first), Some(last), Some(pitch)) = (
            index(origin),
            last.filter(|&last| last < memory.len()),
            shape[0].checked_mul(size_of::<T>()),
        ) else {
            return Err(refuse(format!("reaches past its {} elements", memory.len())));
        };
        let address = |index| memory.address() + (index * size_of::<T>()) as u64;
        Ok(Some(Pitched { start: address(first), end: address(last + 1), pitch, rows: shape[1] }))
    }
}

/// The fields that both of the driver's descriptions have.
macro_rules! describe {
    ($type:ident, $from:ident, $to:ident, $extent:ident, $kind:expr, $($more:tt)*) => {
        sys::$type {
            srcMemoryType: $kind,
            srcDevice: $from.start,
            srcPitch: $from.pitch,
            srcHeight: $from.rows,
            dstMemoryType: $kind,
            dstDevice: $to.start,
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
        let from = region.source.locate("source", region.extent, source)?;
        let Some((from, to)) = from.zip(region.target.locate("target", region.extent, self)?)
        else {
            return Ok(());
        };
        if from.start < to.end && to.start < from.end {
            return Err(invalid(format!("{source:?} and {self:?} overlap")));
        }
        let mut extent: [usize; 3] = array::from_fn(|axis| *region.extent.get(axis).unwrap_or(&1));
        extent[0] *= size_of::<T>();

        let (uses, raw) = ([source.used(Read), self.used(Write)], stream.as_raw());
        // SAFETY: both boxes lie in their slices, which stay live until the stream is done.
        let queue = || unsafe {
            let Some([a, b]) = peers(stream, uses[0], uses[1]) else {
                let kind = CUmemorytype::CU_MEMORYTYPE_UNIFIED;
                return sys::cuMemcpy3DAsync_v2(
                    &describe!(CUDA_MEMCPY3D, from, to, extent, kind,),
                    raw,
                );
            };
            let (kind, a, b) = (CUmemorytype::CU_MEMORYTYPE_DEVICE, a.as_raw(), b.as_raw());
            let copy = describe!(
                CUDA_MEMCPY3D_PEER, from, to, extent, kind, srcContext: a, dstContext: b,
            );
            sys::cuMemcpy3DPeerAsync(&copy, raw)
        };
        submit(stream, &uses, queue).map_err(|error| error.context(format!("copying {region:?}")))
    }
}
