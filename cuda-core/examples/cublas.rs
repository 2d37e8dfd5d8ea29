//! Multiplies matrices with cuBLAS on this library's streams and buffers: directly, in a graph, and
//! as a step.
//!
//! It needs the feature `cublas`, and `libcublas.so.13` or `.12` on the loader's path.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use cuda_core::cudarc::{Blas, GemmConfig, cublasOperation_t::CUBLAS_OP_N};
use cuda_core::{Buffer, Device, DeviceSlice, ErrorKind, Graph, Result, Steps, Stream};

/// The number of rows and of columns in each matrix.
const N: usize = 256;

/// The exit status which tells the test scripts that the machine cannot run this example.
const SKIPPED: u8 = 77;

/// Queues the product of two row-major matrices, and returns the buffer that will hold it.
fn multiply(
    blas: &mut Blas,
    stream: &Stream,
    a: &DeviceSlice<f32>,
    b: &DeviceSlice<f32>,
) -> Result<Buffer<f32>> {
    let n = N as i32;
    let config = GemmConfig {
        transa: CUBLAS_OP_N,
        transb: CUBLAS_OP_N,
        m: n,
        n,
        k: n,
        alpha: 1.0,
        lda: n,
        ldb: n,
        beta: 0.0,
        ldc: n,
    };
    let mut c = Buffer::uninit(stream, N * N)?;
    // cuBLAS is column-major, so swapping the operands gives the row-major product.
    blas.gemm(stream, config, b, a, &mut c)?;
    Ok(c)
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

fn main() -> Result<ExitCode> {
    let device = Device::open(0)?;
    let mut blas = match Blas::new(&device) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            println!("Skipped: this needs a GPU and cuBLAS, but {error}.");
            return Ok(ExitCode::from(SKIPPED));
        }
        blas => blas?,
    };
    // Uploads and downloads have their own stream. The library orders the two streams by the
    // buffers that they use, so no events are needed.
    let compute = device.new_stream()?;
    let copies = device.new_stream()?;
    let mut a = Buffer::from_slice(&copies, &matrix(0))?;
    let b = Buffer::from_slice(&copies, &matrix(1))?;

    let c = multiply(&mut blas, &compute, &a, &b)?;
    assert!(c.to_vec(&copies)? == cpu_product(&matrix(0), &matrix(1)));
    println!("At once: the product is right.");

    let (graph, c) = Graph::capture(&compute, |stream| multiply(&mut blas, stream, &a, &b))?;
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
            let square = multiply(&mut blas, stream, &a, &a)?;
            multiply(&mut blas, stream, &square, &a)
        })?;
        assert!(cube.to_vec(&copies)? == cpu_product(&cpu_product(&cpu_a, &cpu_a), &cpu_a));
    }
    println!("As steps: all four are right, with {:?}.", steps.statistics());
    Ok(ExitCode::SUCCESS)
}
