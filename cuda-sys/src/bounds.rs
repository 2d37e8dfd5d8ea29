//! An optional driver function through which the library says what memory a launch may access.
//!
//! A driver sees a pool or an arena as one allocation, so by itself it cannot notice a kernel that
//! runs from one buffer into the next. A driver that checks memory accesses, such as the simulator,
//! can export this function to learn the bounds. NVIDIA's driver does not have it.

use std::ffi::{CStr, c_void};

use crate::generated::driver::CUfunction;

/// The symbol of [`DescribeLaunch`].
pub const SYMBOL: &CStr = c"cudaCoreDescribeLaunch_v1";

/// Memory that a kernel may access.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Span {
    /// The index of the parameter that points to the memory, or [`Span::DECLARED`].
    pub parameter: usize,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
}

impl Span {
    /// The memory is not an argument. The kernel reaches it through a raw pointer.
    pub const DECLARED: usize = usize::MAX;
}

/// Says that `function` may access `span` when it has these `arguments`, which are as for
/// `cuLaunchKernel`. A launch is described by one call for each of its spans. If `is_for_graph` is
/// false, this is about the thread's next launch. Otherwise the launch will be part of a graph.
pub type DescribeLaunch = unsafe extern "C" fn(
    function: CUfunction,
    arguments: *const *const c_void,
    span: Span,
    is_for_graph: bool,
);

/// Returns the driver's function, if the driver has it.
pub fn look_up() -> Option<DescribeLaunch> {
    let address = crate::load::driver::symbol(SYMBOL).ok()?;
    // SAFETY: the address is null, or is that of a function with this signature.
    unsafe { std::mem::transmute::<*mut c_void, Option<DescribeLaunch>>(address) }
}
