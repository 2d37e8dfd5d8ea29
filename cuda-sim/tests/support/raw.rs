//! Helpers that make raw driver calls short, for tests that check return codes or plant bugs.
//!
//! The helpers are not sound, because they hide `unsafe` calls behind safe functions and macros.
//! Any invalid call that a test makes on a real driver must be one which that driver rejects
//! cleanly.

#![allow(dead_code, reason = "each test program uses only some of the helpers")]

use std::ffi::c_void;
use std::ptr::null_mut;

pub(crate) use cuda_sim::ReportKind::*;
pub(crate) use cuda_sys::driver::*;

/// The granularity of virtual memory.
pub(crate) const CHUNK: usize = 2 << 20;
pub(crate) const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
pub(crate) const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// Makes a driver call, and gives the name of its return code, such as `"SUCCESS"` or
/// `"INVALID_VALUE"`.
macro_rules! code {
    ($call:expr) => {{
        #[allow(unused_unsafe)]
        // SAFETY: each test makes only calls that are valid, or that the driver rejects cleanly.
        let result = unsafe { $call };
        let name = match result {
            Ok(()) => "SUCCESS",
            Err(error) => {
                let code = error.code().unwrap_or_else(|| panic!("{error}"));
                CUresult(code).name().unwrap()
            }
        };
        name.trim_start_matches("CUDA_ERROR_")
    }};
}

/// Makes driver calls that must succeed.
macro_rules! ok {
    ($($call:expr),+ $(,)?) => {{
        $(assert_eq!(code!($call), "SUCCESS", "{}", stringify!($call));)+
    }};
}

/// Makes a driver call that must succeed, and gives the value that it writes through its first
/// parameter. That parameter is left out of the arguments.
macro_rules! output_of {
    ($function:ident($($argument:expr),*)) => {{
        let mut value = Default::default();
        ok!($function(&mut value, $($argument),*));
        value
    }};
}

/// Makes all of the calls in order, and then asserts that each returned the code after its `=>`.
macro_rules! assert_codes {
    ($($call:expr => $code:ident),+ $(,)?) => {{
        let mut wrong = vec![$((stringify!($call), code!($call), stringify!($code))),+];
        wrong.retain(|(_, found, expected)| found != expected);
        assert!(wrong.is_empty(), "(call, code, expected code): {wrong:?}");
    }};
}

/// Initialises the driver, and makes the primary context of `device` current.
pub(crate) fn make_current(device: i32) -> CUcontext {
    ok!(cuInit(0));
    let context = output_of!(cuDevicePrimaryCtxRetain(device));
    ok!(cuCtxSetCurrent(context));
    context
}

/// Creates `N` non-blocking streams.
pub(crate) fn streams<const N: usize>() -> [CUstream; N] {
    [(); N].map(|()| output_of!(cuStreamCreate(CUstream_flags::CU_STREAM_NON_BLOCKING.0)))
}

pub(crate) fn event() -> CUevent {
    output_of!(cuEventCreate(0))
}

pub(crate) fn allocate(len: usize) -> u64 {
    output_of!(cuMemAlloc_v2(len))
}

/// Makes the stream `later` wait for the work that is now in the stream `earlier`.
pub(crate) fn order(earlier: CUstream, later: CUstream) {
    let event = event();
    ok!(
        cuEventRecord(event, earlier),
        cuStreamWaitEvent(later, event, 0),
        cuEventDestroy_v2(event)
    );
}

/// Queues a fill of the four words at `address`.
pub(crate) fn fill(stream: CUstream, address: u64, value: u32) {
    ok!(cuMemsetD32Async(address, value, 4, stream));
}

/// Reads the four words at `address` on `stream`, and waits for the result.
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

/// The properties of plain physical memory on device 0.
pub(crate) fn physical_properties() -> CUmemAllocationProp {
    let type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    CUmemAllocationProp { type_, location: on_device(0), ..Default::default() }
}

/// Sets device 0's access to a mapped range.
pub(crate) fn grant(address: u64, len: usize, flags: CUmemAccess_flags) {
    ok!(cuMemSetAccess(address, len, &CUmemAccessDesc { location: on_device(0), flags }, 1));
}

/// Maps one chunk of physical memory twice, back to back, and returns both addresses.
pub(crate) fn aliases() -> [u64; 2] {
    let first = output_of!(cuMemAddressReserve(2 * CHUNK, 0, 0, 0));
    let chunk = output_of!(cuMemCreate(CHUNK, &physical_properties(), 0));
    let both = [first, first + CHUNK as u64];
    ok!(
        cuMemMap(both[0], CHUNK, 0, chunk, 0),
        cuMemMap(both[1], CHUNK, 0, chunk, 0),
        cuMemRelease(chunk)
    );
    grant(first, 2 * CHUNK, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    both
}

/// A loaded kernel named `k`, which takes one pointer.
pub(crate) struct Kernel {
    pub(crate) module: CUmodule,
    pub(crate) function: CUfunction,
}

impl Kernel {
    /// Compiles and loads a kernel with this `body`. In it, `p` is the parameter, an `unsigned*`,
    /// and `t` is the thread's index.
    pub(crate) fn new(body: &str) -> Self {
        let source = format!(
            "extern \"C\" __global__ void k(unsigned* p) {{ int t = threadIdx.x; {body} }}"
        );
        let image = cuda_nvrtc::Program::new(source).to_ptx(cuda_sys::Arch::new(7, 5)).unwrap();
        let module = output_of!(cuModuleLoadData(image.as_bytes().as_ptr().cast()));

        Self { module, function: output_of!(cuModuleGetFunction(module, c"k".as_ptr())) }
    }

    /// Launches one block of `threads` threads.
    ///
    /// # Safety
    ///
    /// On a real driver, `p` must not let the kernel overwrite host memory that is in use.
    pub(crate) unsafe fn try_launch(
        &self,
        stream: CUstream,
        threads: u32,
        mut p: u64,
    ) -> cuda_sys::Result<()> {
        let mut parameters = [(&raw mut p).cast::<c_void>()];
        // SAFETY: the kernel has one pointer parameter, and the caller guarantees that `p` is
        // harmless.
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

/// Captures what `work` queues on `stream`, and instantiates the graph.
pub(crate) fn capture(stream: CUstream, work: impl FnOnce()) -> CUgraphExec {
    let mut graph = null_mut();
    ok!(cuStreamBeginCapture_v2(stream, RELAXED));
    work();
    ok!(cuStreamEndCapture(stream, &mut graph));
    let executable = output_of!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphDestroy(graph));
    executable
}
