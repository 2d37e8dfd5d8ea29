//! Helpers that make arrays, textures and surfaces with raw driver calls.

use std::mem::zeroed;
use std::ptr::null;

use crate::raw::*;

pub(crate) const FLOAT: CUarray_format = CUarray_format::CU_AD_FORMAT_FLOAT;

/// Describes an array of single floats.
pub(crate) fn shape([width, height, depth]: [usize; 3], flags: u32) -> CUDA_ARRAY3D_DESCRIPTOR {
    CUDA_ARRAY3D_DESCRIPTOR {
        Width: width,
        Height: height,
        Depth: depth,
        Format: FLOAT,
        NumChannels: 1,
        Flags: flags,
    }
}

pub(crate) fn resource(type_: CUresourcetype) -> CUDA_RESOURCE_DESC {
    // SAFETY: the struct has only numbers and raw pointers, for which zeros are valid.
    CUDA_RESOURCE_DESC { resType: type_, ..unsafe { zeroed() } }
}

pub(crate) fn array_resource(array: CUarray) -> CUDA_RESOURCE_DESC {
    let mut resource = resource(CUresourcetype::CU_RESOURCE_TYPE_ARRAY);
    resource.res.array.hArray = array;
    resource
}

/// Describes `len` bytes of single floats at `address`.
pub(crate) fn linear_resource(address: u64, len: usize) -> CUDA_RESOURCE_DESC {
    let mut resource = resource(CUresourcetype::CU_RESOURCE_TYPE_LINEAR);
    resource.res.linear.devPtr = address;
    resource.res.linear.format = FLOAT;
    resource.res.linear.numChannels = 1;
    resource.res.linear.sizeInBytes = len;
    resource
}

/// Creates a texture that takes the nearest texel.
pub(crate) fn texture(resource: &CUDA_RESOURCE_DESC) -> u64 {
    output_of!(cuTexObjectCreate(resource, &Default::default(), null()))
}
