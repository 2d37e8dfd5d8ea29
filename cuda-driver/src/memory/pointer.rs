//! Asking the driver what an address is.

use std::ffi::c_void;
use std::ops::Range;

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUmemorytype, CUpointer_attribute as Attribute};

use super::kind::MemoryKind;
use crate::base::process;

/// What the driver knows of the memory at an address, whichever library it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PointerInfo {
    kind: MemoryKind,
    ordinal: Option<usize>,
    range: Range<u64>,
}

impl PointerInfo {
    /// None if the driver has no memory at `address`, as with ordinary host memory. Opens no
    /// device, and does not block.
    ///
    /// # Errors
    ///
    /// As [`Device::count`](crate::Device::count).
    #[doc(alias = "cuPointerGetAttribute", alias = "cuPointerGetAttributes")]
    #[doc(alias = "cudaPointerGetAttributes")]
    pub fn of(address: u64) -> Result<Option<Self>> {
        process::init()?;
        let (mut place, mut is_managed, mut ordinal) = (CUmemorytype(0), 0u32, 0i32);
        let (mut start, mut size) = (0u64, 0usize);
        let mut attributes = [
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut values: [*mut c_void; 5] = [
            (&raw mut place).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut start).cast(),
            (&raw mut size).cast(),
        ];
        let (count, attributes) = (attributes.len() as u32, attributes.as_mut_ptr());
        // SAFETY: each value is valid for a write of its attribute.
        unsafe { sys::cuPointerGetAttributes(count, attributes, values.as_mut_ptr(), address) }?;

        let kind = match place {
            _ if is_managed != 0 => MemoryKind::Managed,
            CUmemorytype::CU_MEMORYTYPE_DEVICE => MemoryKind::Device,
            CUmemorytype::CU_MEMORYTYPE_HOST => MemoryKind::Pinned,
            _ => return Ok(None),
        };
        let ordinal = (kind == MemoryKind::Device).then_some(ordinal as usize);
        Ok(Some(Self { kind, ordinal, range: start..start + size as u64 }))
    }

    /// Device, pinned or managed.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// The number of the device that holds it, or `None` unless it is device memory.
    pub fn ordinal(&self) -> Option<usize> {
        self.ordinal
    }

    /// The driver's allocation that it is in. For a block of a caching allocator that is the whole
    /// slab, and for mapped memory the whole reservation, of which not all need be mapped.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }
}
