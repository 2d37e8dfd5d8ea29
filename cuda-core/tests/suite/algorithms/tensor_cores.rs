//! Matrix products on the tensor cores. The elements are small integers, so the results are exact.

use super::*;

/// The number of rows and columns of each matrix.
const SIDE: usize = 32;

/// Returns the elements of A and then those of B, each row after row.
fn factors() -> Vec<i32> {
    random_words(2 * SIDE * SIDE).iter().map(|word| (word % 15) as i32 - 7).collect()
}

fn product(factors: &[i32]) -> Vec<i32> {
    let (a, b) = factors.split_at(SIDE * SIDE);
    let dot =
        |at: usize| (0..SIDE).map(|k| a[at / SIDE * SIDE + k] * b[k * SIDE + at % SIDE]).sum();
    (0..SIDE * SIDE).map(dot).collect()
}

#[test]
fn wmma_on_matrices_stored_by_rows_and_by_columns() {
    let source = "#include <mma.h>
    using namespace nvcuda::wmma;
    template <int M, int N, int K, class Use, class Stored, class Sum, class Layout>
    __device__ void multiply(const int* in, int*& out, layout_t layout) {
        __shared__ __align__(32) Stored a[1024], b[1024];
        __shared__ __align__(32) Sum d[1024];
        auto at = [=](int row, int column) {
            return layout == mem_row_major ? row * 32 + column : column * 32 + row;
        };
        for (int row = 0; row < 32; row++) {
            a[at(row, T)] = float(in[row * 32 + T]);
            b[at(row, T)] = float(in[1024 + row * 32 + T]);
        }
        __syncthreads();
        for (int row = 0; row < 32; row += M) for (int column = 0; column < 32; column += N) {
            fragment<matrix_a, M, N, K, Use, Layout> left;
            fragment<matrix_b, M, N, K, Use, Layout> right;
            fragment<accumulator, M, N, K, Sum> sum;
            fill_fragment(sum, Sum(0));
            for (int k = 0; k < 32; k += K) {
                load_matrix_sync(left, a + at(row, k), 32);
                load_matrix_sync(right, b + at(k, column), 32);
                mma_sync(sum, left, right, sum);
            }
            store_matrix_sync(d + at(row, column), sum, 32, layout);
        }
        __syncthreads();
        for (int row = 0; row < 32; row++) out[row * 32 + T] = d[at(row, T)];
        out += 1024;
    }
    template <int M, int N, int K, class Use, class Stored, class Sum>
    __device__ void both_layouts(const int* in, int*& out) {
        multiply<M, N, K, Use, Stored, Sum, row_major>(in, out, mem_row_major);
        multiply<M, N, K, Use, Stored, Sum, col_major>(in, out, mem_col_major);
    }
    KERNEL(int, int) { both_layouts<PARAMETERS>(in, out); }";
    let factors = factors();
    for parameters in [
        "16, 16, 16, half, half, float",
        "8, 32, 16, half, half, half",
        "32, 8, 16, __nv_bfloat16, __nv_bfloat16, float",
        "16, 16, 16, signed char, signed char, int",
        "16, 16, 8, precision::tf32, float, float",
    ] {
        let program = program(&source.replace("PARAMETERS", parameters));
        let results: Vec<i32> = run(&program, Grid::new([1], [32]), &factors, 2 * SIDE * SIDE);
        assert_eq!(results, product(&factors).repeat(2), "{parameters}");
    }
}

#[test]
fn mma_on_fragments_from_ldmatrix() {
    let source = r#"#include <cuda_fp16.h>
    KERNEL(int, int) {
        __shared__ __align__(16) half a[32][32], b[32][32];
        for (int row = 0; row < 32; row++) {
            a[row][T] = in[row * 32 + T];
            b[row][T] = in[1024 + row * 32 + T];
        }
        __syncthreads();
        for (int row = 0; row < 32; row += 16) for (int column = 0; column < 32; column += 8) {
            float d[4] = {};
            for (int k = 0; k < 32; k += 16) {
                u32 x[4], y[2];
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 {%0, %1, %2, %3}, [%4];"
                    : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                    : "l"(&a[row + T % 16][k + T / 16 * 8]) : "memory");
                asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"
                    : "=r"(y[0]), "=r"(y[1]) : "l"(&b[k + T % 16][column]) : "memory");
                asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                    : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                    : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
            }
            for (int i = 0; i < 4; i++) {
                out[(row + T / 4 + i / 2 * 8) * 32 + column + T % 4 * 2 + i % 2] = d[i];
            }
        }
    }"#;
    let factors = factors();
    let results: Vec<i32> = run(&program(source), Grid::new([1], [32]), &factors, SIDE * SIDE);
    assert_eq!(results, product(&factors));
}
