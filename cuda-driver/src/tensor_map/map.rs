//! The tensor map itself, and the calls that encode one.

use std::fmt;

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use super::layout::{TensorLayout, Window};
use super::rules;
use super::workaround;
use crate::base::ensure;
use crate::device::{Device, driver_version};
use crate::kernel::impl_binding;
use crate::memory::{Bound, DeviceSlice};
use crate::ordering::Access;

/// A kernel's `const __grid_constant__ CUtensorMap`: a [binding](crate::Binding) for
/// `cp.async.bulk.tensor`. Needs compute capability 9.0.
///
/// It keeps its memory alive, so dropping it may block if dropping that may.
///
/// With a driver before CUDA 13.2, the map of a tensor that spans less than 128 KiB gets the
/// correction that CUTLASS and Triton apply for Blackwell. That has not been tried on such a device.
#[derive(Clone)]
#[doc(alias = "TMA", alias = "cuTensorMapEncodeTiled", alias = "cuTensorMapEncodeIm2col")]
pub struct TensorMap {
    pub(crate) raw: sys::CUtensorMap,
    pub(crate) bound: Bound,
}

impl_binding!(TensorMap, passed as sys::CUtensorMap);

impl TensorMap {
    /// A map for kernels on `device` to load from `memory`. Does not block.
    ///
    /// `T` is a float, or any other type of 1, 2, 4 or 8 bytes, which counts as an integer.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), naming the rule that is broken, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no tensor maps.
    pub fn new<T: Pod>(
        device: &Device,
        memory: &DeviceSlice<T>,
        layout: &TensorLayout,
    ) -> Result<Self> {
        Self::encode(device, memory, Access::Read, layout)
    }

    /// As [`new`](Self::new), for kernels that also store or reduce into `memory`.
    ///
    /// # Errors
    ///
    /// As `new`.
    pub fn new_mut<T: Pod>(
        device: &Device,
        memory: &mut DeviceSlice<T>,
        layout: &TensorLayout,
    ) -> Result<Self> {
        Self::encode(device, memory, Access::Write, layout)
    }

    /// The driver's 128 bytes, for a struct or a table. Declare their use with
    /// [`Launch::uses`](crate::Launch::uses).
    pub fn as_raw(&self) -> &sys::CUtensorMap {
        &self.raw
    }

    fn encode<T: Pod>(
        device: &Device,
        memory: &DeviceSlice<T>,
        access: Access,
        layout: &TensorLayout,
    ) -> Result<Self> {
        let (used, mut raw) = (memory.used(access), sys::CUtensorMap::default());
        let encoded = device.enter(|| {
            used.check_reach(device)?;
            let rules::Checked {
                type_,
                strides,
                steps,
                interleave,
                swizzle,
                promotion,
                fill,
                bytes,
                span,
            } = layout.check(memory)?;
            let limit = Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR;
            let most = device.require(limit, "shared memory")?;
            ensure(bytes <= most as u64, || {
                format!(
                    "one copy has at most the {most} bytes of an SM's shared memory, not {bytes}"
                )
            })?;
            device.require(
                Attribute::CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED,
                "tensor maps",
            )?;

            let shape = Vec::from_iter(layout.shape.iter().map(|&len| len as u64));
            let (rank, address) = (shape.len() as u32, memory.address() as *mut _);
            let (shape, strides, steps) = (shape.as_ptr(), strides.as_ptr(), steps.as_ptr());
            // SAFETY: the map is aligned, and each list has been checked to fit the rank.
            unsafe {
                match &layout.window {
                    Window::Tile(tile) => sys::cuTensorMapEncodeTiled(
                        &mut raw,
                        type_,
                        rank,
                        address,
                        shape,
                        strides,
                        tile.as_ptr(),
                        steps,
                        interleave,
                        swizzle,
                        promotion,
                        fill,
                    ),
                    Window::Columns { lower, upper, channels, pixels } => {
                        sys::cuTensorMapEncodeIm2col(
                            &mut raw,
                            type_,
                            rank,
                            address,
                            shape,
                            strides,
                            lower.as_ptr(),
                            upper.as_ptr(),
                            *channels,
                            *pixels,
                            steps,
                            interleave,
                            swizzle,
                            promotion,
                            fill,
                        )
                    }
                }
            }?;
            workaround::correct(&mut raw, driver_version()?, span);
            Ok(())
        });
        encoded.map_err(|error| error.context(format!("making a tensor map of {memory:?}")))?;
        Ok(Self { raw, bound: Bound::new(used, None) })
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap").finish_non_exhaustive()
    }
}
