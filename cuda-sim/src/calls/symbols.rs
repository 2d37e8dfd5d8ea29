//! Every symbol of the driver: those that are modelled, and one that says so for each other.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::LazyLock;

use cuda_sys::driver::CUresult;

use crate::process::Locked;
use crate::report::Failure;

/// Imports the modelled functions, and defines `unless_modelled`. `$d` is a dollar sign.
macro_rules! modelled {
    ($d:tt $($module:ident: $($name:ident)*;)*) => {
        $(use super::$module::{$($name),*};)*

        macro_rules! unless_modelled {
            $($(($name) => {};)*)*
            ($d other:ident) => {
                /// The C calling convention lets it ignore its arguments.
                #[unsafe(no_mangle)]
                extern "C" fn $d other() -> CUresult {
                    super::enter(stringify!($d other), |_| Err(Failure::not_modelled("is")))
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
    executables: cuGraphInstantiateWithFlags cuGraphExecDestroy cuGraphLaunch cuGraphUpload
        cuGraphExecUpdate_v2 cuGraphExecNodeSetParams cuGraphNodeSetEnabled;
    functions: cuFuncGetName cuFuncGetParamInfo cuFuncGetAttribute cuFuncSetAttribute
        cuOccupancyMaxActiveBlocksPerMultiprocessor;
    graphs: cuGraphCreate cuGraphDestroy cuGraphClone cuGraphNodeFindInClone
        cuGraphConditionalHandleCreate cuGraphAddNode_v2 cuGraphDestroyNode
        cuGraphAddDependencies_v2 cuGraphRemoveDependencies_v2 cuGraphGetNodes cuGraphGetEdges_v2;
    launches: cuLaunchKernel cuLaunchKernelEx;
    managed: cuMemAdvise_v2 cuMemPrefetchAsync_v2 cuMemDiscardBatchAsync cuMemRangeGetAttribute;
    memory: cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemAllocManaged cuMemAllocHost_v2
        cuMemHostAlloc cuMemFreeHost cuMemHostRegister_v2 cuMemHostUnregister
        cuMemHostGetDevicePointer_v2;
    modules: cuModuleLoadData cuModuleLoadDataEx cuModuleUnload cuModuleGetFunction
        cuModuleGetFunctionCount cuModuleEnumerateFunctions cuModuleGetGlobal_v2;
    nodes: cuGraphNodeGetType cuGraphNodeSetParams cuGraphKernelNodeSetAttribute
        cuGraphKernelNodeGetParams_v2 cuGraphMemcpyNodeGetParams cuGraphMemsetNodeGetParams
        cuGraphHostNodeGetParams cuGraphChildGraphNodeGetGraph cuGraphKernelNodeGetAttribute;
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

macro_rules! all {
    ($($name:ident $since:literal,)*) => {
        $(unless_modelled!($name);)*

        /// Each symbol's first CUDA version, and its address.
        static SYMBOLS: LazyLock<HashMap<&str, (u32, usize)>> = LazyLock::new(|| {
            [$((stringify!($name), ($since, ($name as *const ()).expose_provenance()))),*].into()
        });
    };
}

cuda_sys::driver_symbols!(all);

pub(super) fn is_too_new(symbol: &str, driver_version: u32) -> bool {
    SYMBOLS[symbol].0 > driver_version
}

/// The address of the symbol, or null if this machine's driver lacks it.
pub(crate) fn symbol(name: &CStr) -> *mut c_void {
    let Some((name, &(since, address))) =
        name.to_str().ok().and_then(|name| SYMBOLS.get_key_value(name))
    else {
        return ptr::null_mut();
    };
    // In a forked child the lock's holder may be gone, and every call fails anyway.
    let is_lacking = !crate::process::is_forked() && {
        let machine = &Locked::new().machine;
        since > machine.driver_version || machine.hidden.contains(name)
    };
    if is_lacking { ptr::null_mut() } else { ptr::with_exposed_provenance_mut(address) }
}

/// The symbol of this name, and its later versions.
#[track_caller]
pub(crate) fn symbols_of(function: &str) -> Vec<&'static str> {
    let is_version = |rest: &str| rest.is_empty() || rest.starts_with("_v");
    let symbols =
        SYMBOLS.keys().filter(|symbol| symbol.strip_prefix(function).is_some_and(is_version));
    let symbols = Vec::from_iter(symbols.copied());
    assert!(!symbols.is_empty(), "the driver API has no function `{function}`");
    symbols
}
