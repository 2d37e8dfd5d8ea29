//! Access to `CUmemLocation` that suits every release of the headers.

use std::ffi::c_int;
use std::mem::transmute;

use crate::driver::{CUmemLocation, CUmemLocationType};

/// The struct as CUDA 13.0 has it. Later headers put `id` in a union with no name, which C sees
/// through and Rust does not.
#[repr(C)]
struct Plain(CUmemLocationType, c_int);

impl CUmemLocation {
    /// The device or NUMA node `id`. Unlike a literal, this suits the bindings of any CUDA.
    pub const fn new(type_: CUmemLocationType, id: c_int) -> Self {
        // SAFETY: both are the type and then four bytes that may be anything.
        unsafe { transmute::<Plain, Self>(Plain(type_, id)) }
    }
}

/// The `id` of a location that was made with one.
pub const fn location_id(location: CUmemLocation) -> c_int {
    // SAFETY: both are the type and then four bytes, which the `id` has set.
    unsafe { transmute::<CUmemLocation, Plain>(location) }.1
}
