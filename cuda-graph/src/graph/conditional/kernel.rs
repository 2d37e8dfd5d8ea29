//! The condition kernel, and the handle through which it passes a value to a conditional node.

use cuda_driver::{Device, Kernel, ext};
use cuda_sys::Result;
use cuda_sys::driver as sys;

use crate::builtin::Builtin;
use crate::raw;

/// A kernel that reads the `u32` at `address`, and makes it the value of `handle`.
const PTX: &str = ".version 8.0
.target sm_52
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry test_condition(.param .u64 handle, .param .u64 address) {
    .reg .b64 %handle, %address;
    .reg .b32 %value;
    ld.param.u64 %handle, [handle];
    ld.param.u64 %address, [address];
    ld.u32 %value, [%address];
    {
        .param .b64 first;
        .param .b32 second;
        st.param.b64 [first], %handle;
        st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}";

/// The kernel's arguments are the handle and the address of the value. Launch it with one thread.
pub(super) type ConditionKernel = Kernel<(u64, *const u32)>;

/// The condition kernel of `device`. The first call loads it.
pub(super) fn condition_kernel(device: &Device) -> Result<ConditionKernel> {
    static KERNEL: Builtin<ConditionKernel> =
        Builtin::new(|| PTX.into(), |module| module.kernel("test_condition"));
    KERNEL.get(device)
}

/// Creates a handle in `graph`. In each replay, its value is 0 until the condition kernel sets it.
///
/// # Safety
///
/// `graph` must be live, and no other thread may be using it.
pub(super) unsafe fn new_handle(device: &Device, graph: sys::CUgraph) -> Result<u64> {
    let flags = sys::CU_GRAPH_COND_ASSIGN_DEFAULT;
    // SAFETY: the caller promises that the graph is live, and the pointer is valid for a write.
    let create = |handle: &mut _| unsafe {
        sys::cuGraphConditionalHandleCreate(handle, graph, device.as_raw(), 0, flags)
    };
    ext::device::enter(device, || raw::output_of(create))
}
