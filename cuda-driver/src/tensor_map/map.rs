//! [`TensorMap`], and the driver calls that encode one.

use std::fmt;

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use super::layout::{CopyShape, TensorLayout};
use super::rules::CheckedLayout;
use super::workaround;
use crate::base::ensure;
use crate::device::{Device, driver_version};
use crate::kernel::impl_binding;
use crate::memory::{Bound, DeviceSlice};
use crate::ordering::Access;

/// A descriptor for `cp.async.bulk.tensor`, which a kernel takes as `const __grid_constant__
/// CUtensorMap`. It needs compute capability 9.0.
///
/// A tensor map is a [binding](crate::Binding). It keeps its memory alive, so dropping it may block
/// if dropping that memory may.
///
/// With a driver older than CUDA 13.2, the map of a tensor that spans less than 128 KiB gets the
/// correction that CUTLASS and Triton apply for Blackwell. The correction has not been tested on a
/// Blackwell device.
#[derive(Clone)]
#[doc(alias = "TMA", alias = "cuTensorMapEncodeTiled", alias = "cuTensorMapEncodeIm2col")]
pub struct TensorMap {
    pub(crate) raw: sys::CUtensorMap,
    pub(crate) bound: Bound,
}

impl_binding!(TensorMap, passed as sys::CUtensorMap);

impl TensorMap {
    /// Creates a map through which kernels on `device` load from `memory`. Does not block.
    ///
    /// `T` is a float, or any other type of 1, 2, 4 or 8 bytes, which is treated as an integer.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the layout or the memory breaks
    ///   one of CUDA's rules. The message names the rule.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the device does not support tensor maps.
    pub fn new<T: Pod>(
        device: &Device,
        memory: &DeviceSlice<T>,
        layout: &TensorLayout,
    ) -> Result<Self> {
        Self::with_access(device, memory, Access::Read, layout)
    }

    /// Like [`new`](Self::new), but kernels can also store and reduce into `memory`.
    ///
    /// # Errors
    ///
    /// The same as for `new`.
    pub fn new_mut<T: Pod>(
        device: &Device,
        memory: &mut DeviceSlice<T>,
        layout: &TensorLayout,
    ) -> Result<Self> {
        Self::with_access(device, memory, Access::Write, layout)
    }

    /// Returns the driver's 128-byte descriptor, which you can put in a struct or a table. Declare
    /// such a use with [`Launch::uses`](crate::Launch::uses).
    pub fn as_raw(&self) -> &sys::CUtensorMap {
        &self.raw
    }

    fn with_access<T: Pod>(
        device: &Device,
        memory: &DeviceSlice<T>,
        access: Access,
        layout: &TensorLayout,
    ) -> Result<Self> {
        let used = memory.used(access);
        let encoded = device.enter(|| {
            used.check_reach(device)?;
            let checked = layout.check(memory)?;
            check_device(device, checked.copy_bytes)?;
            let mut raw = encode(layout, &checked, memory.address())?;
            workaround::correct(&mut raw, driver_version()?, checked.span);
            Ok(raw)
        });
        let raw =
            encoded.map_err(|error| error.context(format!("making a tensor map of {memory:?}")))?;
        Ok(Self { raw, bound: Bound::new(used, None) })
    }
}

/// Fails unless a copy of `copy_bytes` fits in an SM's shared memory and `device` has tensor maps.
fn check_device(device: &Device, copy_bytes: u64) -> Result<()> {
    let limit = Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR;
    let max_bytes = device.require(limit, "shared memory")?;
    ensure(copy_bytes <= max_bytes as u64, || {
        format!(
            "one copy can have at most the {max_bytes} bytes of an SM's shared memory, not \
             {copy_bytes}"
        )
    })?;
    device.require(Attribute::CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, "tensor maps")?;
    Ok(())
}

/// Has the driver encode the map of a tensor at `address`. `checked` is the result of checking
/// `layout`.
fn encode(
    layout: &TensorLayout,
    checked: &CheckedLayout,
    address: u64,
) -> Result<sys::CUtensorMap> {
    let shape = Vec::from_iter(layout.shape.iter().map(|&len| len as u64));
    let rank = shape.len() as u32;
    let mut raw = sys::CUtensorMap::default();
    match &layout.copy {
        // SAFETY: the type of `raw` has the alignment that the driver needs, and the check has made
        // sure that each list is long enough for the rank.
        CopyShape::Tile(tile) => unsafe {
            sys::cuTensorMapEncodeTiled(
                &mut raw,
                checked.data_type,
                rank,
                address as *mut _,
                shape.as_ptr(),
                checked.strides.as_ptr(),
                tile.as_ptr(),
                checked.steps.as_ptr(),
                checked.interleave,
                checked.swizzle,
                checked.promotion,
                checked.fill,
            )?;
        },
        // SAFETY: as for a tile.
        CopyShape::Im2col { lower, upper, channels, pixels } => unsafe {
            sys::cuTensorMapEncodeIm2col(
                &mut raw,
                checked.data_type,
                rank,
                address as *mut _,
                shape.as_ptr(),
                checked.strides.as_ptr(),
                lower.as_ptr(),
                upper.as_ptr(),
                *channels,
                *pixels,
                checked.steps.as_ptr(),
                checked.interleave,
                checked.swizzle,
                checked.promotion,
                checked.fill,
            )?;
        },
    }
    Ok(raw)
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap").finish_non_exhaustive()
    }
}
