//! Runs everyday kernels and compares their results with the CPU's.
//!
//! The simulator and a real GPU both pass these tests, so they agree with each other: exactly for
//! integers, and for floats within twice the error that each test allows. Errors are measured in
//! ulps (units in the last place).

mod floats;
mod integers;
mod language;
mod tensor_cores;

use cuda_core::{Buffer, Grid, Launch, Pod, Program};

use crate::fixture::*;

/// Definitions that every kernel in these tests can use.
const PRELUDE: &str = r#"
#define KERNEL(In, Out) extern "C" __global__ void k(const In* in, Out* out, unsigned n)
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define T threadIdx.x
#define ALL 0xffffffffu
typedef unsigned char u8; typedef unsigned u32; typedef unsigned long long u64;
"#;

/// Makes a program from `source`, with `PRELUDE` inserted after its `#include` lines.
fn program(source: &str) -> Program {
    // The prelude's short macro names would break the headers, so the headers come first.
    let (headers, rest): (Vec<_>, Vec<_>) =
        source.lines().partition(|line| line.contains("#include"));
    Program::new([headers.join("\n"), PRELUDE.into(), rest.join("\n")].concat())
}

/// Launches the program's `KERNEL` with `n` set to the input's length, and returns its output. The
/// output has `len` elements, which start as zeros.
fn run<'a, I: Pod, O: Pod>(
    program: &Program,
    launch: impl Into<Launch<'a>>,
    input: &[I],
    len: usize,
) -> Vec<O> {
    let [stream] = streams();
    let module = cuda_core::build(&device(), program).unwrap();
    let kernel = module.kernel::<(*const I, *mut O, u32)>("k").unwrap();
    let from = Buffer::from_slice(&stream, input).unwrap();
    let mut to = Buffer::zeros(&stream, len).unwrap();
    // SAFETY: each test's kernel stays within its input and its `len` results.
    unsafe { kernel.launch(&stream, launch, (&from, &mut to, input.len() as u32)) }.unwrap();
    to.to_vec(&stream).unwrap()
}

/// Launches `KERNEL` with one thread and one result for each input element. The input's length must
/// be a multiple of 128.
fn run_elementwise<I: Pod, O: Pod>(source: &str, input: &[I]) -> Vec<O> {
    run(&program(source), Grid::cover(input.len(), 128), input, input.len())
}

/// Returns pseudo-random words, which are the same on every run.
fn random_words(len: usize) -> Vec<u32> {
    (0..len as u64).map(|index| scramble(index) as u32).collect()
}

/// Returns pseudo-random values between `low` and `high`, which are the same on every run.
fn random_floats(len: usize, low: f32, high: f32) -> Vec<f32> {
    random_words(len)
        .iter()
        .map(|word| low + (word >> 8) as f32 / 16_777_216.0 * (high - low))
        .collect()
}

/// Asserts that each value is within `ulps` of the exact value, in a floating-point format whose
/// significand has `digits` bits.
#[track_caller]
fn assert_close<F: Copy + Into<f64>>(
    actual: &[F],
    exact: impl IntoIterator<Item = f64>,
    digits: u32,
    ulps: f64,
) {
    let exact = Vec::from_iter(exact);
    assert_eq!(actual.len(), exact.len());
    for (index, (&actual, exact)) in actual.iter().zip(exact).enumerate() {
        let ulp = (exact.abs().log2().floor() + 1.0 - f64::from(digits)).exp2();
        let actual: f64 = actual.into();
        assert!((actual - exact).abs() <= ulps * ulp, "value {index} is {actual:e}, not {exact:e}");
    }
}
