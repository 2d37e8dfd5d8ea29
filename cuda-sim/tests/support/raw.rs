//! Short forms of raw driver calls, for tests that plant bugs with them.
//!
//! These are not sound: they trust each test to do on a real driver only what that refuses cleanly.

#![allow(dead_code, reason = "each test program uses a part")]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

pub(crate) use cuda_sim::ReportKind::*;
pub(crate) use cuda_sys::driver::*;

pub(crate) const CHUNK: usize = 2 << 20;
pub(crate) const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
pub(crate) const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// The name of the code that a driver call returns, without `CUDA_` and `ERROR_`.
macro_rules! code {
    ($call:expr) => {{
        #[allow(unused_unsafe)]
        // SAFETY: see the module's comment.
        let result = unsafe { $call };
        let name = result.map_or_else(
            |e| CUresult(e.code().unwrap_or_else(|| panic!("{e}"))).name().unwrap(),
            |()| "SUCCESS",
        );
        name.trim_start_matches("CUDA_ERROR_")
    }};
}

/// Makes driver calls that must succeed.
macro_rules! ok {
    ($($call:expr),+ $(,)?) => {{ $(assert_eq!(code!($call), "SUCCESS", "{}", stringify!($call));)+ }};
}

/// Makes a driver call whose first parameter is its result, and returns that.
macro_rules! made {
    ($function:ident($($argument:expr),*)) => {{
        let mut value = Default::default();
        ok!($function(&mut value, $($argument),*));
        value
    }};
}

/// Makes all the calls, and then checks what each returned.
macro_rules! returns {
    ($($call:expr => $code:ident),+ $(,)?) => {{
        let mut wrong = vec![$((stringify!($call), code!($call), stringify!($code))),+];
        wrong.retain(|(_, found, expected)| found != expected);
        assert!(wrong.is_empty(), "(call, code, expected code): {wrong:?}");
    }};
}

/// Makes the device's primary context current.
pub(crate) fn open(device: i32) -> CUcontext {
    ok!(cuInit(0));
    let context = made!(cuDevicePrimaryCtxRetain(device));
    ok!(cuCtxSetCurrent(context));
    context
}

pub(crate) fn streams<const N: usize>() -> [CUstream; N] {
    [(); N].map(|()| made!(cuStreamCreate(CUstream_flags::CU_STREAM_NON_BLOCKING.0)))
}

pub(crate) fn event() -> CUevent {
    made!(cuEventCreate(0))
}

pub(crate) fn allocate(len: usize) -> u64 {
    made!(cuMemAlloc_v2(len))
}

/// Makes `later` wait for the work of `earlier` so far.
pub(crate) fn order(earlier: CUstream, later: CUstream) {
    let event = event();
    ok!(
        cuEventRecord(event, earlier),
        cuStreamWaitEvent(later, event, 0),
        cuEventDestroy_v2(event)
    );
}

/// Sets the first four words.
pub(crate) fn fill(stream: CUstream, address: u64, value: u32) {
    ok!(cuMemsetD32Async(address, value, 4, stream));
}

/// The first four words.
pub(crate) fn read(stream: CUstream, address: u64) -> [u32; 4] {
    let mut words = [0; 4];
    ok!(
        cuMemcpyDtoHAsync_v2(words.as_mut_ptr().cast(), address, 16, stream),
        cuStreamSynchronize(stream)
    );
    words
}

pub(crate) fn on_device(device: i32) -> CUmemLocation {
    CUmemLocation::new(CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, device)
}

pub(crate) fn physical_properties() -> CUmemAllocationProp {
    let type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    CUmemAllocationProp { type_, location: on_device(0), ..Default::default() }
}

pub(crate) fn grant(address: u64, len: usize, flags: CUmemAccess_flags) {
    ok!(cuMemSetAccess(address, len, &CUmemAccessDesc { location: on_device(0), flags }, 1));
}

/// Two neighbouring addresses of one chunk.
pub(crate) fn aliases() -> [u64; 2] {
    let (first, chunk) = (
        made!(cuMemAddressReserve(2 * CHUNK, 0, 0, 0)),
        made!(cuMemCreate(CHUNK, &physical_properties(), 0)),
    );
    let both = [first, first + CHUNK as u64];
    ok!(
        cuMemMap(both[0], CHUNK, 0, chunk, 0),
        cuMemMap(both[1], CHUNK, 0, chunk, 0),
        cuMemRelease(chunk)
    );
    grant(first, 2 * CHUNK, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    both
}

/// A kernel with this body, in which `p` is its parameter, an `unsigned*`, and `t` its thread.
pub(crate) struct Kernel {
    pub(crate) module: CUmodule,
    pub(crate) function: CUfunction,
}

impl Kernel {
    pub(crate) fn new(body: &str) -> Self {
        let source = format!(
            "extern \"C\" __global__ void k(unsigned* p) {{ int t = threadIdx.x; {body} }}"
        );
        let image = cuda_nvrtc::Program::new(source).to_ptx(cuda_sys::Arch::new(7, 5)).unwrap();
        let module = made!(cuModuleLoadData(image.as_bytes().as_ptr().cast()));
        const NAME: &CStr = c"k";
        Self { module, function: made!(cuModuleGetFunction(module, NAME.as_ptr())) }
    }

    /// Launches one block.
    pub(crate) unsafe fn try_launch(
        &self,
        stream: CUstream,
        threads: u32,
        mut p: u64,
    ) -> cuda_sys::Result<()> {
        let mut parameters = [(&raw mut p).cast::<c_void>()];
        // SAFETY: see the module's comment.
        unsafe {
            cuLaunchKernel(
                self.function,
                1,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                parameters.as_mut_ptr(),
                null_mut(),
            )
        }
    }

    pub(crate) fn launch(&self, stream: CUstream, threads: u32, p: u64) {
        ok!(self.try_launch(stream, threads, p));
    }
}

pub(crate) fn capture(stream: CUstream, work: impl FnOnce()) -> CUgraphExec {
    let mut graph = null_mut();
    ok!(cuStreamBeginCapture_v2(stream, RELAXED));
    work();
    ok!(cuStreamEndCapture(stream, &mut graph));
    let executable = made!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphDestroy(graph));
    executable
}
