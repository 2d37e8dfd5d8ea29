//! Access to `CUmemLocation` that works with every version of the headers.

use std::ffi::c_int;
use std::mem::transmute;

use crate::generated::driver::{CUmemLocation, CUmemLocationType};

/// `CUmemLocation` as CUDA 13.0 declares it. Later headers move `id` into an anonymous union, which
/// keeps the layout and C code as they are, but changes the field's path in Rust.
#[repr(C)]
struct PlainLocation {
    type_: CUmemLocationType,
    id: c_int,
}

impl CUmemLocation {
    /// Returns the location of the device or NUMA node `id`. Unlike a struct literal, this compiles
    /// with the bindings of any CUDA version.
    pub const fn new(type_: CUmemLocationType, id: c_int) -> Self {
        // SAFETY: both structs hold the location type and then four bytes that may have any value.
        unsafe { transmute::<PlainLocation, Self>(PlainLocation { type_, id }) }
    }
}

/// Returns the `id` of a location that was created with one.
pub const fn location_id(location: CUmemLocation) -> c_int {
    // SAFETY: both structs hold the location type and then four bytes, which `id` has initialised.
    unsafe { transmute::<CUmemLocation, PlainLocation>(location) }.id
}
