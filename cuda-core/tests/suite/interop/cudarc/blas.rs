//! `Blas` and `BlasLt`.

use cuda_core::cudarc::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cuda_core::cudarc::{
    Activation, Blas, BlasLt, GemmConfig, GemvConfig, MatmulConfig, StridedBatchedConfig,
};
use cuda_core::{Buffer, Conditional, ErrorKind, Graph, Steps, bf16};

use super::*;
use crate::errors::assert_fails;

const M: usize = 24;
const N: usize = 8;
/// This is long enough for cuBLAS to split the sums, which needs its workspace.
const K: usize = 8192;

/// The product of column-major matrices with `[m, n, k]`.
fn product(a: &[f32], b: &[f32], [m, n, k]: [usize; 3]) -> Vec<f32> {
    let element = |at: usize| (0..k).map(|i| a[at % m + i * m] * b[i + at / m * k]).sum();
    (0..m * n).map(element).collect()
}

fn gemm<T>([m, n, k]: [usize; 3], alpha: T, beta: T) -> GemmConfig<T> {
    let [m, n, k] = [m, n, k].map(|size| size as i32);
    let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
    GemmConfig { transa, transb, m, n, k, alpha, lda: m, ldb: k, beta, ldc: m }
}

fn matmul([m, n, k]: [usize; 3]) -> MatmulConfig {
    MatmulConfig {
        transa: false,
        transb: false,
        transc: false,
        m: m as u64,
        n: n as u64,
        k: k as u64,
        alpha: 1.0,
        lda: m as i64,
        ldb: k as i64,
        beta: 0.0,
        ldc: m as i64,
        stride_a: None,
        stride_b: None,
        stride_c: None,
        stride_bias: None,
        batch_size: None,
    }
}

#[test]
#[ignore = "needs a GPU"]
fn one_handle_multiplies_in_order_with_any_stream_on_a_gpu() {
    let [a, b] = streams();
    let mut blas = Blas::new(&device()).unwrap();
    for seed in 0..3 {
        let (left, right) = (numbers(M * K, seed), numbers(K * N, seed + 9));
        let (x, y) = (late(&a, &left), late(&b, &right));
        let mut z = Buffer::zeros(&a, M * N).unwrap();
        let [short_lived] = streams();
        blas.gemm(&short_lived, gemm([M, N, K], 1.0, 0.0), &x, &y, &mut z).unwrap();
        drop((x, y, short_lived));
        assert_eq!(z.to_vec(&b).unwrap(), product(&left, &right, [M, N, K]));
    }
    drop(blas);
    device().synchronize().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn batches_vectors_and_bf16_give_the_right_products_on_a_gpu() {
    let [a] = streams();
    let mut blas = Blas::new(&device()).unwrap();
    let (left, right) = (numbers(2 * 12, 1), numbers(8, 2));
    let (x, y) = (late(&a, &left), late(&a, &right));
    let mut z = Buffer::zeros(&a, 12).unwrap();
    let gemm_f32 = gemm([3, 2, 4], 1.0, 0.0);
    let batch = StridedBatchedConfig {
        gemm: gemm_f32,
        batch_size: 2,
        stride_a: 12,
        stride_b: 0,
        stride_c: 6,
    };
    blas.gemm_strided_batched(&a, batch, &x, &y, &mut z).unwrap();
    let expected = Vec::from_iter(left.chunks(12).flat_map(|x| product(x, &right, [3, 2, 4])));
    assert_eq!(z.to_vec(&a).unwrap(), expected);

    let trans = CUBLAS_OP_T;
    let gemv = GemvConfig { trans, m: 8, n: 3, alpha: 1.0, lda: 8, incx: 1, beta: 0.0, incy: 1 };
    blas.gemv(&a, gemv, &x, &y, &mut z).unwrap();
    assert_eq!(z.to_vec(&a).unwrap()[..3], product(&right, &left, [1, 3, 8]));

    let short = |values: &[f32]| Vec::from_iter(values.iter().copied().map(bf16::from_f32));
    let [x, y] = [&left, &right].map(|values| Buffer::from_slice(&a, &short(values)).unwrap());
    let mut z = Buffer::zeros(&a, 6).unwrap();
    blas.gemm(&a, gemm([3, 2, 4], bf16::ONE, bf16::ZERO), &x, &y, &mut z).unwrap();
    assert_eq!(z.to_vec(&a).unwrap(), short(&expected[..6]));
}

#[test]
#[ignore = "needs a GPU"]
fn views_with_the_least_alignment_are_multiplied_exactly_on_a_gpu() {
    let [a] = streams();
    let (mut blas, mut lt) = (Blas::new(&device()).unwrap(), BlasLt::new(&device()).unwrap());
    for sizes @ [m, n, k] in [[256, 128, 64], [M, N, K], [7, 5, 3]] {
        let (left, right) = (numbers(m * k, 1), numbers(k * n, 2));
        let expected = product(&left, &right, sizes);
        // `Blas` takes any offset, and `BlasLt` a multiple of 16 bytes.
        for offset in [1, 4] {
            let padded = |values: &[f32]| [&vec![9.0; offset], values, &[9.0]].concat();
            let [x, y, bias, mut z] = [&left, &right, &vec![0.0; m], &vec![9.0; m * n]]
                .map(|values| Buffer::from_slice(&a, &padded(values)).unwrap());
            let [x, y, bias] = [&x, &y, &bias].map(|buffer| buffer.slice(offset..).unwrap());
            let mut output = z.slice_mut(offset..).unwrap();
            match offset {
                1 => blas.gemm(&a, gemm(sizes, 1.0, 0.0), &x, &y, &mut output),
                _ => lt.matmul(&a, matmul(sizes), &x, &y, &mut output, Some(&bias), None),
            }
            .unwrap();
            assert!(z.to_vec(&a).unwrap() == padded(&expected), "{sizes:?} at {offset}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_fused_batch_has_a_bias_for_each_matrix_on_a_gpu() {
    let [a] = streams();
    let (left, right, shifts) = (numbers(2 * 64, 1), numbers(2 * 64, 2), numbers(2 * 8, 3));
    let [x, y, bias] = [&left, &right, &shifts].map(|values| late(&a, values));
    let mut z = Buffer::zeros(&a, 2 * 64).unwrap();
    let config = MatmulConfig {
        stride_a: Some(64),
        stride_b: Some(64),
        stride_c: Some(64),
        stride_bias: Some(8),
        batch_size: Some(2),
        ..matmul([8; 3])
    };
    BlasLt::new(&device()).unwrap().matmul(&a, config, &x, &y, &mut z, Some(&bias), None).unwrap();
    let products = left.chunks(64).zip(right.chunks(64)).flat_map(|(x, y)| product(x, y, [8; 3]));
    let expected = products.enumerate().map(|(at, sum)| sum + shifts[at / 64 * 8 + at % 8]);
    assert_eq!(z.to_vec(&a).unwrap(), Vec::from_iter(expected));
}

#[test]
#[ignore = "needs a GPU"]
fn dimensions_that_do_not_fit_are_errors_on_a_gpu() {
    let [a] = streams();
    let (mut blas, mut lt) = (Blas::new(&device()).unwrap(), BlasLt::new(&device()).unwrap());
    let [x, y, mut z] = [(); 3].map(|()| Buffer::from_slice(&a, &[1.0; 16]).unwrap());
    let invalid = ErrorKind::InvalidArgument;
    let too_long = gemm([4, 2, 5], 1.0, 0.0);
    assert_fails(blas.gemm(&a, too_long, &x, &y, &mut z), invalid, &["`a`", "16", "20"]);
    let transposed = GemmConfig { transb: CUBLAS_OP_T, ..gemm([2, 4, 2], 1.0, 0.0) };
    assert_fails(blas.gemm(&a, transposed, &x, &y, &mut z), invalid, &["leading", "`b`"]);
    let shared = x.clone_on(&a).unwrap().into_shared().unwrap();
    let in_place = blas.gemm(&a, gemm([4, 4, 4], 1.0, 0.0), &shared, &y, &mut shared.writable());
    assert_fails(in_place, invalid, &["overlaps"]);

    let mut fused = |config, x: &_, bias| lt.matmul(&a, config, x, &y, &mut z, bias, None);
    let (short, shifted) = (x.slice(..3).unwrap(), x.slice(1..).unwrap());
    assert_fails(fused(matmul([4, 4, 4]), &x, Some(&*short)), invalid, &["`bias`"]);
    assert_fails(fused(matmul([2, 2, 2]), &shifted, None), invalid, &["16 bytes"]);
    let no_strides = MatmulConfig { batch_size: Some(2), ..matmul([2, 2, 2]) };
    assert_fails(fused(no_strides, &x, None), invalid, &["strides"]);
    assert_eq!(z.to_vec(&a).unwrap(), [1.0; 16]);
}

#[test]
#[ignore = "needs a GPU"]
fn steps_with_both_handles_update_one_executable_on_a_gpu() {
    let [a, b] = streams();
    let (mut blas, mut lt) = (Blas::new(&device()).unwrap(), BlasLt::new(&device()).unwrap());
    let mut steps = Steps::new(&device());
    for seed in 0..4 {
        let (left, right, shifts) = (numbers(M * K, seed), numbers(K * N, 9), numbers(M, seed + 5));
        let [x, y, bias] = [&left, &right, &shifts].map(|values| late(&b, values));
        let step = |s: &Stream| {
            let (mut plain, mut fused) = (Buffer::uninit(s, M * N)?, Buffer::uninit(s, M * N)?);
            blas.gemm(s, gemm([M, N, K], 1.0, 0.0), &x, &y, &mut plain)?;
            let relu = Some(&Activation::Relu);
            lt.matmul(s, matmul([M, N, K]), &x, &y, &mut fused, Some(&bias), relu)?;
            Ok((plain, fused))
        };
        let (plain, fused) = steps.run(&a, step).unwrap();
        let expected = product(&left, &right, [M, N, K]);
        assert_eq!(plain.to_vec(&b).unwrap(), expected);
        let shifted = expected.iter().enumerate().map(|(at, sum)| (sum + shifts[at % M]).max(0.0));
        assert_eq!(fused.to_vec(&b).unwrap(), Vec::from_iter(shifted));
    }
    assert_eq!((steps.statistics().instantiations, steps.statistics().whole_steps), (1, 0));
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_outlives_the_handles_that_it_was_captured_with_on_a_gpu() {
    let [a] = streams();
    let (left, right) = (numbers(M * K, 1), numbers(K * N, 2));
    let (x, y) = (late(&a, &left), late(&a, &right));
    let [mut plain, mut fused] = [(); 2].map(|()| Buffer::zeros(&a, M * N).unwrap());
    let condition = Buffer::from_slice(&a, &[1]).unwrap();
    let (executable, ()) = captured(&a, |s| {
        let (mut blas, mut lt) = (Blas::new(&device())?, BlasLt::new(&device())?);
        lt.matmul(s, matmul([M, N, K]), &x, &y, &mut fused, None, None)?;
        Conditional::when(&condition)?
            .capture(s, |body, _| blas.gemm(body, gemm([M, N, K], 1.0, 0.0), &x, &y, &mut plain))
    })
    .unwrap();
    drop((x, y));
    device().synchronize().unwrap();
    executable.launch(&a).unwrap();
    for result in [plain, fused] {
        assert_eq!(result.to_vec(&a).unwrap(), product(&left, &right, [M, N, K]));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn dropping_a_handle_neither_blocks_nor_breaks_a_capture_on_a_gpu() {
    let [a, b] = streams();
    // A `Blas` also drops a buffer, which blocks with some default resources.
    let first = BlasLt::new(&device()).unwrap();
    let second = (Blas::new(&device()).unwrap(), BlasLt::new(&device()).unwrap());
    let mut x = Buffer::<u32>::zeros(&a, 4).unwrap();
    let gate = Gate::close(&b);
    drop(first);
    gate.open();
    let (graph, ()) = Graph::capture(&a, |s| {
        drop(second);
        b.synchronize()?;
        x.fill(s, 3)
    })
    .unwrap();
    graph.instantiate().unwrap().launch(&a).unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), [3; 4]);
}
