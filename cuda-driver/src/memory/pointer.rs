//! Asking the driver what memory an address belongs to.

use std::ffi::c_void;
use std::ops::Range;

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUmemorytype, CUpointer_attribute as Attribute};

use super::kind::MemoryKind;
use crate::base::process;

/// What the driver knows about the memory at an address, whichever library allocated it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PointerInfo {
    kind: MemoryKind,
    ordinal: Option<usize>,
    range: Range<u64>,
}

impl PointerInfo {
    /// Looks up `address`. Returns `None` if the driver knows of no memory there, as with ordinary
    /// host memory. This opens no device, and does not block.
    ///
    /// # Errors
    ///
    /// The same as [`Device::count`](crate::Device::count).
    #[doc(alias = "cuPointerGetAttribute", alias = "cuPointerGetAttributes")]
    #[doc(alias = "cudaPointerGetAttributes")]
    pub fn of(address: u64) -> Result<Option<Self>> {
        process::init()?;
        let mut memory_type = CUmemorytype(0);
        let mut is_managed = 0u32;
        let mut ordinal = 0i32;
        let mut start = 0u64;
        let mut size = 0usize;
        let mut attributes = [
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut values: [*mut c_void; 5] = [
            (&raw mut memory_type).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut start).cast(),
            (&raw mut size).cast(),
        ];
        let count = attributes.len() as u32;
        // SAFETY: both arrays have `count` entries, and each value is valid for a write of its
        // attribute.
        unsafe {
            sys::cuPointerGetAttributes(
                count,
                attributes.as_mut_ptr(),
                values.as_mut_ptr(),
                address,
            )
        }?;

        let kind = match memory_type {
            _ if is_managed != 0 => MemoryKind::Managed,
            CUmemorytype::CU_MEMORYTYPE_DEVICE => MemoryKind::Device,
            CUmemorytype::CU_MEMORYTYPE_HOST => MemoryKind::Pinned,
            _ => return Ok(None),
        };
        let ordinal = (kind == MemoryKind::Device).then_some(ordinal as usize);
        Ok(Some(Self { kind, ordinal, range: start..start + size as u64 }))
    }

    /// Returns the kind of the memory, which is never [`MemoryKind::Pageable`].
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Returns the ordinal of the device that holds the memory, or `None` if it is not device
    /// memory.
    pub fn ordinal(&self) -> Option<usize> {
        self.ordinal
    }

    /// Returns the range of the driver's allocation that contains the address. For a block from a
    /// caching allocator, that is the whole slab. For mapped memory it is the whole reservation,
    /// parts of which may not be mapped.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }
}
