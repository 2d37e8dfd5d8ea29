//! Everyday kernels against the CPU. Both drivers pass these, so they agree with each other:
//! exactly on integers, and on floats within twice the ulps that each test states.

mod floats;
mod integers;
mod language;

use cuda_core::{Buffer, Grid, Launch, Pod, Program};

use crate::fixture::*;

const PRELUDE: &str = r#"
#define KERNEL(In, Out) extern "C" __global__ void k(const In* in, Out* out, unsigned n)
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define T threadIdx.x
#define ALL 0xffffffffu
typedef unsigned char u8; typedef unsigned u32; typedef unsigned long long u64;
"#;

fn program(source: &str) -> Program {
    // The prelude's short macros must not reach into headers.
    let (headers, rest): (Vec<_>, Vec<_>) =
        source.lines().partition(|line| line.contains("#include"));
    Program::new([headers.join("\n"), PRELUDE.into(), rest.join("\n")].concat())
}

/// Runs `KERNEL` with `n` as the input's length, and returns `len` values that started as zeros.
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

/// Runs `KERNEL` with a thread and a result for each input, of which there are a multiple of 128.
fn map<I: Pod, O: Pod>(source: &str, input: &[I]) -> Vec<O> {
    run(&program(source), Grid::cover(input.len(), 128), input, input.len())
}

fn words(len: usize) -> Vec<u32> {
    (0..len as u64).map(|index| scramble(index) as u32).collect()
}

/// Values from `low` to `high`.
fn reals(len: usize, low: f32, high: f32) -> Vec<f32> {
    words(len).iter().map(|word| low + (word >> 8) as f32 / 16_777_216.0 * (high - low)).collect()
}

/// Asserts that each value is within `ulps` of the exact one, in a format with `digits` bits.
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
