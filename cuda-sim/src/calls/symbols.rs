//! The address of every symbol of the driver API. A symbol that is not modelled gets a stub, which
//! fails and says so.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::LazyLock;

use cuda_sys::driver::CUresult;

use super::entry::enter;
use super::versions::is_too_new;
use crate::process::{self, Locked};
use crate::report::{Failure, ReportKind};

/// Imports the modelled functions from their modules. Also defines the macro `unless_modelled!`,
/// which defines a stub for a symbol unless the symbol is in this list.
///
/// `$d` must be a dollar sign, which the inner macro needs and which cannot be written directly.
macro_rules! modelled {
    ($d:tt $($module:ident: $($name:ident)*;)*) => {
        $(use super::$module::{$($name),*};)*

        macro_rules! unless_modelled {
            $($(($name) => {};)*)*
            ($d other:ident) => {
                /// In the C calling convention, a function can ignore the arguments that it is
                /// given.
                #[unsafe(no_mangle)]
                extern "C" fn $d other() -> CUresult {
                    stub(stringify!($d other))
                }
            };
        }
    };
}

modelled! { $
    captures: cuThreadExchangeStreamCaptureMode cuStreamBeginCapture_v2 cuStreamBeginCaptureToGraph
        cuStreamIsCapturing cuStreamGetCaptureInfo_v3 cuStreamUpdateCaptureDependencies_v2
        cuStreamEndCapture;
    compound_copies: cuMemcpy3DAsync_v2 cuMemcpy3DPeerAsync cuMemcpyBatchAsync
        cuMemcpyBatchAsync_v2;
    contexts: cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxGetState
        cuCtxCreate_v3 cuCtxCreate_v4 cuCtxDestroy_v2 cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
        cuCtxSetCurrent cuCtxGetCurrent cuCtxGetDevice cuCtxSynchronize cuCtxGetStreamPriorityRange
        cuCtxGetLimit cuCtxSetLimit cuCtxEnablePeerAccess;
    copies: cuMemcpy cuMemcpyDtoD_v2 cuMemcpyHtoD_v2 cuMemcpyDtoH_v2 cuMemcpyAsync
        cuMemcpyDtoDAsync_v2 cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyPeerAsync
        cuMemsetD8_v2 cuMemsetD16_v2 cuMemsetD32_v2 cuMemsetD8Async cuMemsetD16Async
        cuMemsetD32Async;
    devices: cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString cuDeviceGetCount
        cuDeviceGet cuDeviceGetName cuDeviceGetUuid_v2 cuDeviceTotalMem_v2 cuDeviceGetAttribute
        cuDeviceCanAccessPeer;
    events: cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventRecordWithFlags
        cuStreamWaitEvent cuEventQuery cuEventSynchronize cuEventElapsedTime
        cuEventElapsedTime_v2;
    executables: cuGraphExecDestroy cuGraphLaunch cuGraphUpload
        cuGraphExecUpdate_v2 cuGraphExecNodeSetParams cuGraphNodeSetEnabled;
    functions: cuFuncGetName cuFuncGetParamInfo cuFuncGetAttribute cuFuncSetAttribute
        cuOccupancyMaxActiveBlocksPerMultiprocessor;
    graphs: cuGraphCreate cuGraphDestroy cuGraphClone cuGraphNodeFindInClone
        cuGraphConditionalHandleCreate cuGraphAddNode_v2 cuGraphDestroyNode
        cuGraphAddDependencies_v2 cuGraphRemoveDependencies_v2 cuGraphGetNodes cuGraphGetEdges_v2;
    instantiation: cuGraphInstantiateWithFlags cuGraphInstantiateWithParams cuGraphExecGetFlags;
    launches: cuLaunchKernel cuLaunchKernelEx;
    managed: cuMemAdvise_v2 cuMemPrefetchAsync_v2 cuMemDiscardBatchAsync cuMemRangeGetAttribute;
    memory: cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemAllocManaged cuMemAllocHost_v2
        cuMemHostAlloc cuMemFreeHost cuMemHostRegister_v2 cuMemHostUnregister
        cuMemHostGetDevicePointer_v2;
    modules: cuModuleLoadData cuModuleLoadDataEx cuModuleUnload cuModuleGetFunction
        cuModuleGetFunctionCount cuModuleEnumerateFunctions cuModuleGetGlobal_v2;
    nodes: cuGraphNodeGetType cuGraphNodeSetParams cuGraphKernelNodeSetAttribute
        cuGraphKernelNodeGetParams_v2 cuGraphMemcpyNodeGetParams cuGraphMemsetNodeGetParams
        cuGraphHostNodeGetParams cuGraphChildGraphNodeGetGraph cuGraphKernelNodeGetAttribute
        cuGraphKernelNodeCopyAttributes;
    partitions: cuDeviceGetDevResource cuDevSmResourceSplitByCount cuDevResourceGenerateDesc
        cuGreenCtxCreate cuGreenCtxDestroy cuGreenCtxStreamCreate;
    pointers: cuPointerGetAttribute cuPointerGetAttributes;
    pools: cuDeviceGetDefaultMemPool cuDeviceGetMemPool cuMemPoolCreate cuMemPoolDestroy
        cuMemPoolTrimTo cuMemPoolGetAttribute cuMemPoolSetAttribute cuMemAllocAsync
        cuMemAllocFromPoolAsync cuMemFreeAsync cuMemPoolSetAccess cuMemPoolGetAccess;
    shared_events: cuIpcGetEventHandle cuIpcOpenEventHandle;
    sharing: cuMemExportToShareableHandle cuMemImportFromShareableHandle
        cuMemPoolExportToShareableHandle cuMemPoolImportFromShareableHandle cuMemPoolExportPointer
        cuMemPoolImportPointer;
    streams: cuStreamCreate cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamGetPriority
        cuStreamGetFlags cuStreamGetId cuStreamGetCtx cuStreamGetCtx_v2 cuStreamQuery
        cuStreamSynchronize cuLaunchHostFunc cuStreamAddCallback;
    values: cuStreamWaitValue64_v2 cuStreamWriteValue64_v2;
    virtual_memory: cuMemGetAllocationGranularity cuMemAddressReserve cuMemAddressFree
        cuMemCreate cuMemRelease cuMemMap cuMemUnmap cuMemSetAccess;
}

macro_rules! define_addresses {
    ($($name:ident $since:literal,)*) => {
        $(unless_modelled!($name);)*

        static ADDRESSES: LazyLock<HashMap<&str, usize>> = LazyLock::new(|| {
            [$((stringify!($name), ($name as *const ()).expose_provenance())),*].into()
        });
    };
}

cuda_sys::driver_symbols!(define_addresses);

/// The body of every function that is not modelled.
fn stub(name: &'static str) -> CUresult {
    let code = CUresult::CUDA_ERROR_NOT_SUPPORTED;
    enter(name, |_| Err(Failure::new(code, ReportKind::NotModelled, "is not modelled")))
}

/// Returns the address of the symbol `name`, or null if this machine's driver lacks it.
pub(crate) fn look_up(name: &CStr) -> *mut c_void {
    let found = name.to_str().ok().and_then(|name| ADDRESSES.get_key_value(name));
    let Some((name, &address)) = found else { return ptr::null_mut() };
    // A forked child must not take the lock, and all of its calls fail anyway.
    if !process::is_forked() {
        let config = &Locked::new().config;
        if is_too_new(name, config.driver_version) || config.hidden_symbols.contains(name) {
            return ptr::null_mut();
        }
    }
    ptr::with_exposed_provenance_mut(address)
}
