//! Tensor maps: the validation of their layouts, and bulk copies through them.

use cuda_core::{
    Buffer, DeviceSlice, ErrorKind, Grid, Kernel, Pod, Stream, TensorLayout, TensorMap, f16,
};

use crate::errors::assert_fails;
use crate::fixture::*;

const SOURCE: &str = r#"
struct alignas(64) Map { unsigned long long opaque[16]; };
#define SHARED(pointer) unsigned(__cvta_generic_to_shared(pointer))
#define TO_SHARED ".shared::cluster.global.mbarrier::complete_tx::bytes"

__device__ void sleep(int milliseconds) { while (milliseconds--) __nanosleep(1000000); }

// Copies `words` from `at` into shared memory, and from there to `to`. Rank 4 is im2col.
__global__ void load(const __grid_constant__ Map map, int rank, int4 at, unsigned* to, unsigned words) {
    __shared__ alignas(1024) unsigned tile[4096];
    __shared__ unsigned long long barrier;
    sleep(20);
    for (unsigned i = 0; i < words; i++) tile[i] = 0xDEAD;
    unsigned to_shared = SHARED(tile), meet = SHARED(&barrier), done = 0;
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" :: "r"(meet) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(meet), "r"(4 * words) : "memory");
#define OPERANDS :: "r"(to_shared), "l"(&map), "r"(meet), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(short(0)) : "memory"
    if (rank == 2) asm volatile("cp.async.bulk.tensor.2d" TO_SHARED " [%0], [%1, {%3, %4}], [%2];" OPERANDS);
    if (rank == 3) asm volatile("cp.async.bulk.tensor.3d" TO_SHARED " [%0], [%1, {%3, %4, %5}], [%2];" OPERANDS);
    if (rank == 4) asm volatile("cp.async.bulk.tensor.4d.im2col" TO_SHARED " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %7};" OPERANDS);
    for (int tries = 0; tries < 200 && !done; tries++) {
        sleep(1);
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(meet) : "memory");
    }
    for (unsigned i = 0; i < words; i++) to[i] = tile[i];
}

// Stores 1000, 1001, … as the tile at `x` and `y`.
__global__ void store(const __grid_constant__ Map map, int x, int y) {
    __shared__ alignas(128) unsigned tile[256];
    sleep(20);
    for (unsigned i = 0; i < 256; i++) tile[i] = 1000 + i;
    asm volatile("fence.proxy.async;"
                 "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                 :: "l"(&map), "r"(SHARED(tile)), "r"(x), "r"(y) : "memory");
}"#;

type Load = Kernel<(TensorMap, i32, [i32; 4], *mut u32, u32)>;

/// Queues a kernel that loads one tile through `map` at the coordinates `at`, and writes it to
/// `to`.
fn queue_load(stream: &Stream, map: &TensorMap, at: &[i32], to: &mut DeviceSlice<u32>) {
    static LOAD: std::sync::LazyLock<Load> = std::sync::LazyLock::new(|| compiled(SOURCE, "load"));
    let rank = at.len() as i32;
    let words = to.len() as u32;
    let at = std::array::from_fn(|axis| *at.get(axis).unwrap_or(&0));
    // SAFETY: every caller passes a `to` that has exactly the size of one tile.
    unsafe { LOAD.launch(stream, one_thread(), (map, rank, at, to, words)) }.unwrap();
}

/// Uploads `values` as a tensor with `layout`, and returns its tile at `at`, which has `words`
/// 32-bit words.
fn load<T: Pod>(values: &[T], layout: TensorLayout, at: &[i32], words: usize) -> Vec<u32> {
    let [a] = streams();
    let map = TensorMap::new(&device(), &Buffer::from_slice(&a, values).unwrap(), &layout).unwrap();
    let mut to = Buffer::zeros(&a, words).unwrap();
    queue_load(&a, &map, at, &mut to);
    to.to_vec(&a).unwrap()
}

#[test]
fn each_invalid_layout_gives_an_error_that_names_the_rule() {
    let [a] = streams();
    let memory = Buffer::<f32>::zeros(&a, 64 * 64).unwrap();
    let tiled = TensorLayout::tiled;
    let im2col = TensorLayout::im2col;
    let good = || tiled(&[64, 64], &[16, 16]);
    let images = [8, 4, 4, 2];
    for (layout, words) in [
        (tiled(&[], &[]), "1 to 5 axes, not 0"),
        (tiled(&[4; 6], &[4; 6]), "1 to 5 axes, not 6"),
        (tiled(&[64, 0], &[16, 16]), "the shape must be"),
        (tiled(&[64, usize::MAX], &[16, 16]), "the shape must be"),
        (tiled(&[64, 64], &[16]), "the tile must be 2 numbers"),
        (tiled(&[64, 64], &[16, 257]), "1..=256"),
        (tiled(&[64, 64], &[3, 16]), "multiple of 16 bytes, not 12"),
        (tiled(&[64, 64], &[256, 256]), "shared memory, not 262144"),
        (tiled(&[63, 64], &[16, 16]), "the stride of axis 1 is 252"),
        (tiled(&[64, 65], &[16, 16]), "16640 bytes, but the memory has only 16384"),
        (tiled(&[1 << 32; 5], &[4; 5]), "below 2^40"),
        (good().strides(&[68]), "has only 16384"),
        (good().strides(&[usize::MAX - 3]), "below 2^40"),
        (good().strides(&[1, 64]), "each axis but the first"),
        (good().steps(&[1, 9]), "1..=8"),
        (good().steps(&[2, 1]), "the first step must be 1"),
        (good().swizzle(48), "the swizzle must be one of"),
        (good().swizzle(32), "fit the swizzle of 32 bytes, but has 64"),
        (good().l2_promotion(32), "the L2 promotion"),
        (good().interleave(8), "the interleave must be"),
        (good().interleave(16), "3 to 5 axes"),
        (good().interleave(32), "needs a swizzle of 32"),
        (im2col(&[64, 64], &[], &[], 8, 8), "3 to 5 axes"),
        (im2col(&images, &[0], &[0, 0], 8, 8), "the lower corner must be 2"),
        (im2col(&images, &[0, 0], &[0, 128], 8, 8), "-128..=127"),
        (im2col(&images, &[2, 0], &[-2, 0], 8, 8), "is empty"),
        (im2col(&images, &[0, 0], &[0, 0], 260, 8), "1 to 256 channels"),
        (im2col(&images, &[0, 0], &[0, 0], 8, 1025), "1 to 1024 pixels"),
    ] {
        assert_fails(
            TensorMap::new(&device(), &memory, &layout),
            ErrorKind::InvalidArgument,
            &[words],
        );
    }
    let integers = memory.cast::<u32>().unwrap();
    let host = [0f32; 64 * 64];
    for (made, words) in [
        (TensorMap::new(&device(), &memory.slice(1..).unwrap(), &tiled(&[64], &[16])), "address"),
        (TensorMap::new(&device(), &integers, &good().fill_with_nan()), "only floats"),
        (TensorMap::new(&device(), &integers, &good().tf32()), "only `f32`"),
        (TensorMap::new(&device(), &memory.cast::<[u8; 16]>().unwrap(), &good()), "1, 2, 4 or 8"),
        (
            cuda_core::scope(|scope| TensorMap::new(&device(), &scope.lend(&host), &good())),
            "pageable",
        ),
    ] {
        assert_fails(made, ErrorKind::InvalidArgument, &[words]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn tiles_are_loaded_with_every_option_on_a_gpu() {
    let values = counting(64 * 64);
    let tiled = TensorLayout::tiled;
    let grid = |columns: u32, rows: u32, at: &dyn Fn(u32, u32) -> u32| {
        Vec::from_iter((0..columns * rows).map(|i| at(i % columns, i / columns)))
    };
    // The tile extends past the right edge, into the padding of the rows.
    let padded = tiled(&[60, 64], &[8, 4]).strides(&[64]).l2_promotion(128);
    let expected = grid(8, 4, &|x, y| if x < 4 { 64 * (10 + y) + 56 + x } else { 0 });
    assert_eq!(load(&values, padded, &[56, 10], 32), expected);

    let stepped = tiled(&[64, 64], &[4, 6]).steps(&[1, 2]);
    assert_eq!(load(&values, stepped, &[0, 1], 12), grid(4, 3, &|x, y| 64 * (1 + 2 * y) + x));

    let swizzled = tiled(&[64, 64], &[32, 8]).swizzle(128);
    assert_eq!(load(&values, swizzled, &[0, 0], 256), grid(32, 8, &|x, y| 64 * y + (x ^ (4 * y))));

    let halves = load(&[f16::ONE; 64], tiled(&[8, 8], &[8, 2]).fill_with_nan(), &[0, 7], 8);
    let is_nan = Vec::from_iter(halves.iter().map(|&both| f16::from_bits(both as u16).is_nan()));
    assert_eq!(is_nan, [[false; 4], [true; 4]].concat());

    let rounded = load(&[1.0f32 + 1e-6; 16], tiled(&[4, 4], &[4, 1]).tf32(), &[0, 0], 4);
    assert_eq!(rounded, [1f32.to_bits(); 4]);
}

#[test]
#[ignore = "needs a GPU"]
fn an_interleaved_tensors_first_axis_counts_groups_on_a_gpu() {
    let layout = TensorLayout::tiled(&[8, 4, 2], &[4, 1, 1]).interleave(16);
    let first = 4 * (8 * (4 + 1) + 4);
    assert_eq!(load(&counting(256), layout, &[4, 1, 1], 16), Vec::from_iter(first..first + 16));
}

#[test]
#[ignore = "needs a GPU"]
fn an_im2col_map_loads_padded_pixels_on_a_gpu() {
    // Two images of 4 × 3 pixels with 8 channels, and one pixel of padding on the left.
    let layout = TensorLayout::im2col(&[8, 4, 3, 2], &[-1, 0], &[-1, 0], 4, 16);
    let pixel = |number: u32| match number % 4 {
        0 => [0; 4],
        _ => [4, 5, 6, 7].map(|channel| 8 * (number - 1) + channel),
    };
    assert_eq!(
        load(&counting(192), layout, &[4, -1, 0, 0], 64),
        Vec::from_iter((0..16).flat_map(pixel))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_map_keeps_its_buffer_alive_and_orders_its_uses_on_a_gpu() {
    let [a, b, c] = streams();
    let store = compiled::<(TensorMap, i32, i32)>(SOURCE, "store");
    let layout = TensorLayout::tiled(&[16, 16], &[4, 2]);
    let mut x = Buffer::zeros(&a, 256).unwrap();
    let mut tile = Buffer::zeros(&a, 8).unwrap();
    let writing = TensorMap::new_mut(&device(), &mut x, &layout).unwrap();
    let reading = TensorMap::new(&device(), &x, &layout).unwrap();
    let (graph, ()) = captured(&c, |s| {
        queue_load(s, &reading, &[4, 2], &mut tile);
        Ok(())
    })
    .unwrap();

    fill_after(&a, &mut x, 7, 3 * SLOW);
    // SAFETY: the tile has 8 values, and the map keeps the store within its tensor.
    unsafe { store.launch(&b, Grid::new([1], [1]), (&writing, 4, 3)) }.unwrap();
    drop((x, writing, reading));
    let _next_owner = Buffer::<u32>::zeros(&a, 256).unwrap();
    graph.launch(&c).unwrap();
    assert_eq!(tile.to_vec(&a).unwrap(), [7, 7, 7, 7, 1000, 1001, 1002, 1003]);
}
