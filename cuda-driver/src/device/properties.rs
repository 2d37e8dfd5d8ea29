//! The fixed properties of a device.

use std::ffi::CStr;

use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};
use cuda_sys::{Arch, Result};

/// The most bytes of a device's name that are read.
const MAX_NAME_BYTES: usize = 256;

/// The properties of a device that never change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "cuDeviceGetAttribute")]
#[doc(alias = "cudaDeviceGetAttribute", alias = "cudaGetDeviceProperties")]
pub struct Properties {
    /// The number that [`Device::open`](crate::Device::open) takes.
    pub ordinal: usize,
    /// The device's name, such as `NVIDIA H100 80GB HBM3`.
    #[doc(alias = "cuDeviceGetName")]
    pub name: String,
    /// The device's UUID. Unlike the ordinal, it is the same in every process.
    #[doc(alias = "cuDeviceGetUuid")]
    pub uuid: [u8; 16],
    /// The compute capability.
    pub arch: Arch,
    /// The size of the device's memory, in bytes.
    #[doc(alias = "cuDeviceTotalMem")]
    pub total_memory: usize,
    /// The size of the L2 cache, in bytes.
    pub l2_cache_bytes: u32,
    /// The number of streaming multiprocessors.
    pub sm_count: u32,
    /// The number of threads in a warp.
    pub warp_size: u32,
    /// The most threads that a block can have in all.
    pub max_threads_per_block: u32,
    /// The most threads that a block can have along each axis.
    pub max_block: [u32; 3],
    /// The most blocks that a grid can have along each axis.
    pub max_grid: [u32; 3],
    /// The most shared memory that a block can have, static and dynamic together, in bytes.
    pub max_shared_bytes_per_block: u32,
}

impl Properties {
    /// Returns the [`uuid`](Self::uuid) in the form that NVML, `nvidia-smi` and
    /// `CUDA_VISIBLE_DEVICES` use for a whole GPU: `GPU-` followed by five groups of hexadecimal
    /// digits.
    pub fn uuid_text(&self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid));
        format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-"))
    }

    pub(crate) fn query(ordinal: usize, device: sys::CUdevice) -> Result<Self> {
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is valid for a write.
            unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device) }?;
            Result::<_>::Ok(value.cast_unsigned())
        };
        // The extra byte ends the string even if the driver fills all the others.
        let mut name = [0u8; MAX_NAME_BYTES + 1];
        let mut uuid = sys::CUuuid { bytes: [0; 16] };
        let mut total_memory = 0;
        // SAFETY: the pointers are valid for writes, and `name` is longer than the driver is told.
        unsafe {
            sys::cuDeviceGetName(name.as_mut_ptr().cast(), MAX_NAME_BYTES as i32, device)?;
            sys::cuDeviceGetUuid_v2(&mut uuid, device)?;
            sys::cuDeviceTotalMem_v2(&mut total_memory, device)?;
        }
        Ok(Self {
            ordinal,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            uuid: bytemuck::cast(uuid.bytes),
            arch: Arch::new(
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u8,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u8,
            ),
            total_memory,
            l2_cache_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            sm_count: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            warp_size: attribute(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            max_threads_per_block: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            max_block: [
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            max_grid: [
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            max_shared_bytes_per_block: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )?,
        })
    }
}
