//! Multiplies matrices with cuBLAS on our streams and buffers: at once, in a graph, and as a step.
//!
//! The bindings are cudarc's. They need `libcublas.so.13` or `.12` on the loader's path.

use std::error::Error;
use std::process::ExitCode;

use cuda_core::{Buffer, Device, DeviceSlice, ErrorKind, Graph, Steps, Stream};
use cudarc::cublas::result::{self as blas, CublasError};
use cudarc::cublas::sys::{self, cublasOperation_t::CUBLAS_OP_N as AS_IT_IS};

const N: usize = 256;

struct Blas {
    handle: sys::cublasHandle_t,
    /// With none, cuBLAS allocates for itself, also in graphs.
    workspace: Buffer<u8>,
}

impl Blas {
    fn new(stream: &Stream) -> Result<Self, Box<dyn Error>> {
        let workspace = Buffer::uninit(stream, 32 << 20)?;
        // The handle belongs to the context that is current, which `with_raw` sees to.
        Ok(Self { handle: stream.with_raw((), |_, ()| blas::create_handle())??, workspace })
    }

    /// The product of two row-major matrices of `N` by `N`.
    fn multiply(
        &mut self,
        stream: &Stream,
        a: &DeviceSlice<f32>,
        b: &DeviceSlice<f32>,
    ) -> cuda_core::Result<Buffer<f32>> {
        assert_eq!([a.len(), b.len()], [N * N; 2]);
        let (handle, room, n) = (self.handle, self.workspace.len(), N as i32);
        let mut c = Buffer::uninit(stream, N * N)?;
        let memory = (a, b, &mut c, &mut self.workspace);
        // SAFETY: the sizes are those of the buffers, and cuBLAS queues all its work on the stream.
        let queued = stream.with_raw(memory, |stream, (a, b, c, workspace)| unsafe {
            blas::set_stream(handle, stream.cast())?;
            sys::cublasSetWorkspace_v2(handle, workspace.cast(), room).result()?;
            // cuBLAS is column-major, so it is asked for the product of the transposes.
            blas::sgemm(handle, AS_IT_IS, AS_IT_IS, n, n, n, &1.0, b, n, a, n, &0.0, c, n)
        })?;
        queued.map(|()| c).map_err(failed)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        let _ = unsafe { blas::destroy_handle(self.handle) };
    }
}

fn failed(error: CublasError) -> cuda_core::Error {
    cuda_core::Error::new(ErrorKind::Other, format!("cuBLAS failed with {error}"))
}

/// Small whole numbers, so that products are exact.
fn matrix(seed: usize) -> Vec<f32> {
    (0..N * N).map(|i| ((i * i / 3 + seed * i) % 5) as f32 - 2.0).collect()
}

fn product(a: &[f32], b: &[f32]) -> Vec<f32> {
    (0..N * N).map(|i| (0..N).map(|k| a[i / N * N + k] * b[k * N + i % N]).sum()).collect()
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let device = Device::open(0)?;
    // SAFETY: loading cuBLAS has no preconditions.
    if device.properties().name.starts_with("cuda-sim") || !unsafe { sys::is_culib_present() } {
        println!("Skipped: this needs a GPU and cuBLAS.");
        return Ok(ExitCode::from(77));
    }
    // Uploads and downloads go on a stream of their own, and nothing here orders the two.
    let (compute, copies) = (device.new_stream()?, device.new_stream()?);
    let mut blas = Blas::new(&compute)?;
    let mut a = Buffer::from_slice(&copies, &matrix(0))?;
    let b = Buffer::from_slice(&copies, &matrix(1))?;

    let c = blas.multiply(&compute, &a, &b)?;
    assert!(c.to_vec(&copies)? == product(&matrix(0), &matrix(1)));
    println!("At once: the product is right.");

    let (graph, c) = Graph::capture(&compute, |stream| blas.multiply(stream, &a, &b))?;
    let executable = graph.instantiate()?;
    // The graph keeps it.
    drop(b);
    for seed in 2..4 {
        a.copy_from_slice(&copies, &matrix(seed))?;
        executable.launch(&compute)?;
        assert!(c.to_vec(&copies)? == product(&matrix(seed), &matrix(1)));
    }
    println!("In a graph: both replays are right.");

    let mut steps = Steps::new(&device);
    for seed in 0..4 {
        let (x, a) = (matrix(seed), Buffer::from_slice(&copies, &matrix(seed))?);
        let cube = steps.run(&compute, |stream| {
            let square = blas.multiply(stream, &a, &a)?;
            blas.multiply(stream, &square, &a)
        })?;
        assert!(cube.to_vec(&copies)? == product(&product(&x, &x), &x));
    }
    println!("As steps: all four are right, with {:?}.", steps.statistics());
    Ok(ExitCode::SUCCESS)
}
