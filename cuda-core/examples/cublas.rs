//! Multiplies matrices with cuBLAS on this library's streams and buffers: directly, in a graph, and
//! as a step.
//!
//! It uses cudarc's bindings, which need `libcublas.so.13` or `.12` on the loader's path.

use std::error::Error;
use std::process::ExitCode;

use cuda_core::{Buffer, Device, DeviceSlice, ErrorKind, Graph, Steps, Stream};
use cudarc::cublas::result::{self as blas, CublasError};
use cudarc::cublas::sys::{self, cublasOperation_t::CUBLAS_OP_N};

/// The number of rows and of columns in each matrix.
const N: usize = 256;

const WORKSPACE_BYTES: usize = 32 << 20;

/// The exit status which tells the test scripts that the machine cannot run this example.
const SKIPPED: u8 = 77;

/// A cuBLAS handle and its workspace.
struct Blas {
    handle: sys::cublasHandle_t,
    /// Without a workspace, cuBLAS would allocate one itself, even inside a graph.
    workspace: Buffer<u8>,
}

impl Blas {
    fn new(stream: &Stream) -> Result<Self, Box<dyn Error>> {
        let workspace = Buffer::uninit(stream, WORKSPACE_BYTES)?;
        // A handle belongs to the current context, which inside `with_raw` is the device's.
        let handle = stream.with_raw((), |_, ()| blas::create_handle())??;
        Ok(Self { handle, workspace })
    }

    /// Queues the product of two row-major matrices, and returns the buffer that will hold it.
    fn multiply(
        &mut self,
        stream: &Stream,
        a: &DeviceSlice<f32>,
        b: &DeviceSlice<f32>,
    ) -> cuda_core::Result<Buffer<f32>> {
        assert_eq!([a.len(), b.len()], [N * N; 2]);
        let handle = self.handle;
        let n = N as i32;
        let mut c = Buffer::uninit(stream, N * N)?;
        let memory = (a, b, &mut c, &mut self.workspace);
        // SAFETY: each matrix has `N * N` elements, the workspace has `WORKSPACE_BYTES`, and cuBLAS
        // queues all its work on the stream.
        let queued = stream.with_raw(memory, |stream, (a, b, c, workspace)| unsafe {
            blas::set_stream(handle, stream.cast())?;
            sys::cublasSetWorkspace_v2(handle, workspace.cast(), WORKSPACE_BYTES).result()?;
            // cuBLAS is column-major, so swapping the operands gives the row-major product.
            blas::sgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &1.0, b, n, a, n, &0.0, c, n)
        })?;
        queued.map_err(from_cublas_error)?;
        Ok(c)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: `new` created the handle, and nothing uses it after this.
        let _ = unsafe { blas::destroy_handle(self.handle) };
    }
}

fn from_cublas_error(error: CublasError) -> cuda_core::Error {
    cuda_core::Error::new(ErrorKind::Other, format!("cuBLAS failed with {error}"))
}

/// Makes a test matrix. Its elements are small whole numbers, so that products are exact.
fn matrix(seed: usize) -> Vec<f32> {
    (0..N * N).map(|i| ((i * i / 3 + seed * i) % 5) as f32 - 2.0).collect()
}

fn cpu_product(a: &[f32], b: &[f32]) -> Vec<f32> {
    let mut c = Vec::with_capacity(N * N);
    for row in 0..N {
        for column in 0..N {
            c.push((0..N).map(|k| a[row * N + k] * b[k * N + column]).sum());
        }
    }
    c
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let device = Device::open(0)?;
    // SAFETY: loading cuBLAS has no preconditions.
    if device.properties().name.starts_with("cuda-sim") || !unsafe { sys::is_culib_present() } {
        println!("Skipped: this needs a GPU and cuBLAS.");
        return Ok(ExitCode::from(SKIPPED));
    }
    // Uploads and downloads have their own stream. The library orders the two streams by the
    // buffers that they use, so no events are needed.
    let compute = device.new_stream()?;
    let copies = device.new_stream()?;
    let mut blas = Blas::new(&compute)?;
    let mut a = Buffer::from_slice(&copies, &matrix(0))?;
    let b = Buffer::from_slice(&copies, &matrix(1))?;

    let c = blas.multiply(&compute, &a, &b)?;
    assert!(c.to_vec(&copies)? == cpu_product(&matrix(0), &matrix(1)));
    println!("At once: the product is right.");

    let (graph, c) = Graph::capture(&compute, |stream| blas.multiply(stream, &a, &b))?;
    let executable = graph.instantiate()?;
    // The graph keeps the memory of `b` alive.
    drop(b);
    for seed in 2..4 {
        a.copy_from_slice(&copies, &matrix(seed))?;
        executable.launch(&compute)?;
        assert!(c.to_vec(&copies)? == cpu_product(&matrix(seed), &matrix(1)));
    }
    println!("In a graph: both replays are right.");

    let mut steps = Steps::new(&device);
    for seed in 0..4 {
        let cpu_a = matrix(seed);
        let a = Buffer::from_slice(&copies, &cpu_a)?;
        let cube = steps.run(&compute, |stream| {
            let square = blas.multiply(stream, &a, &a)?;
            blas.multiply(stream, &square, &a)
        })?;
        assert!(cube.to_vec(&copies)? == cpu_product(&cpu_product(&cpu_a, &cpu_a), &cpu_a));
    }
    println!("As steps: all four are right, with {:?}.", steps.statistics());
    Ok(ExitCode::SUCCESS)
}
