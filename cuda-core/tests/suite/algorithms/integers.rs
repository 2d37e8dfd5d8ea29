//! Parallel algorithms on integers, whose results must match the CPU's exactly.

use std::collections::BTreeSet;

use super::*;

fn sum(values: &[u32]) -> u32 {
    values.iter().fold(0, |sum, value| sum.wrapping_add(*value))
}

fn prefix_sums(values: &[u32]) -> Vec<u32> {
    (1..=values.len()).map(|end| sum(&values[..end])).collect()
}

#[test]
fn tree_reduction() {
    let source = "KERNEL(u32, u32) {
        __shared__ u32 part[256];
        part[T] = I < n ? in[I] : 0;
        for (int half = 128; half; half /= 2) {
            __syncthreads();
            if (T < half) part[T] += part[T + half];
        }
        if (T == 0) out[blockIdx.x] = part[0];
    }";
    let input = random_words(5000);
    let sums: Vec<u32> = run(&program(source), Grid::cover(5000, 256), &input, 20);
    assert_eq!(sums, Vec::from_iter(input.chunks(256).map(sum)));
}

#[test]
fn shuffle_reduction_in_a_grid_stride_loop() {
    let source = "KERNEL(u32, u64) {
        u64 sum = 0;
        for (u32 i = I; i < n; i += gridDim.x * blockDim.x) sum += in[i];
        for (int by = 16; by; by /= 2) sum += __shfl_down_sync(ALL, sum, by);
        if (T % 32 == 0) atomicAdd(out, sum);
    }";
    let input = random_words(100_003);
    let total: Vec<u64> = run(&program(source), Grid::new([7], [96]), &input, 1);
    assert_eq!(total, [input.iter().map(|&word| u64::from(word)).sum()]);
}

#[test]
fn block_scan_in_dynamic_shared_memory() {
    let source = "KERNEL(u32, u32) {
        extern __shared__ u32 sums[];
        sums[T] = in[T];
        for (u32 by = 1; by < n; by *= 2) {
            __syncthreads();
            u32 left = T >= by ? sums[T - by] : 0;
            __syncthreads();
            sums[T] += left;
        }
        out[T] = sums[T];
    }";
    let input = random_words(1000);
    let launch = Launch::new(Grid::new([1], [1000])).shared_bytes(4000);
    assert_eq!(run::<_, u32>(&program(source), launch, &input, 1000), prefix_sums(&input));
}

#[test]
fn scan_in_which_each_block_waits_for_the_one_before() {
    let source = "__device__ u32 tickets;
    __device__ volatile u64 totals[65] = {1ull << 32};
    KERNEL(u32, u32) {
        u32 block = __shfl_sync(ALL, T ? 0 : atomicAdd(&tickets, 1), 0), sum = in[block * 32 + T];
        for (int by = 1; by < 32; by *= 2) {
            u32 left = __shfl_up_sync(ALL, sum, by);
            if (T >= by) sum += left;
        }
        for (int tries = 0; tries < 10000000 && !totals[block]; tries++) {}
        out[block * 32 + T] = sum += totals[block];
        if (T == 31) totals[block + 1] = 1ull << 32 | sum;
    }";
    let input = random_words(2048);
    assert_eq!(
        run::<_, u32>(&program(source), Grid::cover(2048, 32), &input, 2048),
        prefix_sums(&input)
    );
}

#[test]
fn barrier_across_blocks() {
    let source = "__device__ u32 arrived;
    KERNEL(u32, u32) {
        out[I] = in[I];
        __threadfence();
        __syncthreads();
        if (T == 0) atomicInc(&arrived, ALL);
        for (int tries = 0; tries < 1000000 && atomicOr(&arrived, 0) < gridDim.x; tries++) {}
        __threadfence();
        out[n + I] = ((volatile u32*)out)[n - 1 - I];
    }";
    let input = random_words(256);
    let both: Vec<u32> = run(&program(source), Grid::cover(256, 64), &input, 512);
    assert!(both[256..].iter().eq(input.iter().rev()));
}

#[test]
fn histogram() {
    let source = "KERNEL(u8, u32) {
        __shared__ u32 bins[256];
        bins[T] = 0;
        __syncthreads();
        for (u32 i = I; i < n; i += gridDim.x * 256) atomicAdd(&bins[in[i]], 1);
        __syncthreads();
        atomicAdd(&out[T], bins[T]);
    }";
    let input = Vec::from_iter(random_words(20_000).iter().map(|word| (word % 251) as u8));
    let mut bins = vec![0u32; 256];
    input.iter().for_each(|&byte| bins[usize::from(byte)] += 1);
    assert_eq!(run::<_, u32>(&program(source), Grid::new([5], [256]), &input, 256), bins);
}

#[test]
fn bitonic_sort() {
    let source = "KERNEL(int, int) {
        __shared__ int keys[512];
        keys[T] = in[T];
        for (u32 size = 2; size <= n; size *= 2)
            for (u32 by = size / 2; by; by /= 2) {
                __syncthreads();
                u32 other = T ^ by;
                if (other > T && (keys[T] > keys[other]) == !(T & size)) {
                    int key = keys[T]; keys[T] = keys[other]; keys[other] = key;
                }
            }
        __syncthreads();
        out[T] = keys[T];
    }";
    let mut keys = Vec::from_iter(random_words(512).into_iter().map(u32::cast_signed));
    let sorted: Vec<i32> = run(&program(source), Grid::new([1], [512]), &keys, 512);
    keys.sort_unstable();
    assert_eq!(sorted, keys);
}

#[test]
fn tiled_transpose_of_shorts() {
    let source = "KERNEL(short, int) {
        __shared__ short tile[16][17];
        u32 x = blockIdx.x * 16, y = blockIdx.y * 16;
        tile[threadIdx.y][T] = in[(y + threadIdx.y) * 48 + x + T];
        __syncthreads();
        out[(x + threadIdx.y) * 32 + y + T] = tile[T][threadIdx.y];
    }";
    let input = Vec::from_iter(random_words(48 * 32).iter().map(|&word| word as i16));
    let transposed: Vec<i32> =
        run(&program(source), Grid::tile([48, 32], [16, 16]), &input, 48 * 32);
    assert_eq!(
        transposed,
        Vec::from_iter((0..48 * 32).map(|at| i32::from(input[at % 32 * 48 + at / 32])))
    );
}

#[test]
fn compaction_by_ballot() {
    let source = "KERNEL(u32, u32) {
        u32 kept = 0;
        for (u32 i = T; i < n; i += 32) {
            u32 votes = __ballot_sync(ALL, in[i] % 3 == 0);
            if (votes >> T & 1) out[kept + __popc(votes & ((1u << T) - 1))] = in[i];
            kept += __popc(votes);
        }
    }";
    let input = random_words(960);
    let kept = Vec::from_iter(input.iter().copied().filter(|word| word % 3 == 0));
    assert_eq!(run::<_, u32>(&program(source), Grid::new([1], [32]), &input, kept.len()), kept);
}

#[test]
fn hash_set_by_compare_and_swap() {
    let source = "KERNEL(u32, u32) {
        u32 key = in[I] % 700 + 1;
        for (u32 slot = key * 31 % 1024;; slot = (slot + 1) % 1024) {
            u32 found = atomicCAS(&out[slot], 0, key);
            if (found == 0 || found == key) return;
        }
    }";
    let input = random_words(1024);
    let mut slots: Vec<u32> = run_elementwise(source, &input);
    slots.retain(|&key| key != 0);
    slots.sort_unstable();
    assert_eq!(slots, Vec::from_iter(BTreeSet::from_iter(input.iter().map(|word| word % 700 + 1))));
}

#[test]
fn lock_that_threads_of_one_warp_contend_for() {
    let source = "__device__ int lock;
    KERNEL(u32, u32) {
        for (int tries = 0; atomicCAS(&lock, 0, 1); tries++) if (tries > 10000000) return;
        __threadfence();
        *(volatile u32*)out = *(volatile u32*)out + in[I];
        __threadfence();
        atomicExch(&lock, 0);
    }";
    let input = random_words(128);
    assert_eq!(run::<_, u32>(&program(source), Grid::cover(128, 64), &input, 1), [sum(&input)]);
}

#[test]
fn game_of_life() {
    let source = "KERNEL(u8, u8) {
        int x = I, y = blockIdx.y * blockDim.y + threadIdx.y, around = 0;
        if (x >= 30 || y >= 20) return;
        for (int dy = -1; dy <= 1; dy++)
            for (int dx = -1; dx <= 1; dx++)
                around += (dx || dy) && in[(y + dy + 20) % 20 * 30 + (x + dx + 30) % 30];
        out[y * 30 + x] = around == 3 || (around == 2 && in[y * 30 + x]);
    }";
    let cells = Vec::from_iter(random_words(600).iter().map(|word| u8::from(word % 3 == 0)));
    let next = (0..600).map(|at| {
        let near = (0..9)
            .map(|step| cells[(at / 30 + step / 3 + 19) % 20 * 30 + (at + step % 3 + 29) % 30]);
        // `near` includes the cell itself. `neighbours | cell` is 3 for three neighbours, or for a
        // live cell with two.
        u8::from((near.sum::<u8>() - cells[at]) | cells[at] == 3)
    });
    assert_eq!(
        run::<_, u8>(&program(source), Grid::tile([30, 20], [8, 8]), &cells, 600),
        Vec::from_iter(next)
    );
}

#[test]
fn quantised_dot_products() {
    let source =
        "KERNEL(int4, int) { int4 v = in[I]; out[I] = __dp4a(v.x, v.y, __dp4a(v.z, v.w, -7)); }";
    let input = random_words(1024).as_chunks::<4>().0.to_vec();
    let dot = |a: u32, b: u32| {
        [0, 8, 16, 24].map(|at| i32::from((a >> at) as i8) * i32::from((b >> at) as i8))
    };
    let dots =
        input.iter().map(|&[x, y, z, w]| dot(x, y).iter().chain(&dot(z, w)).sum::<i32>() - 7);
    assert_eq!(run_elementwise::<_, i32>(source, &input), Vec::from_iter(dots));
}

#[test]
fn checksum_from_a_constant_table() {
    let step = |crc: u32, _| crc >> 1 ^ ((crc & 1) * 0xEDB8_8320);
    let table = Vec::from_iter((0..256).map(|byte| (0..8).fold(byte, step).to_string())).join("u,");
    let source = format!("__constant__ u32 table[] = {{{table}}};")
        + "KERNEL(u32, u32) {
            u32 crc = ALL;
            for (int at = 0; at < 32; at += 8) crc = table[(crc ^ in[I] >> at) & 255] ^ crc >> 8;
            out[I] = ~crc;
        }";
    let input = random_words(256);
    assert_eq!(
        run_elementwise::<_, u32>(&source, &input),
        Vec::from_iter(input.iter().map(|word| !(0..32).fold(!word, step)))
    );
}

#[test]
fn wide_multiplication_and_division() {
    let source = "KERNEL(u64, u64) {
        u64 x = in[I], y = in[n - 1 - I];
        long long quotient = (long long)x / (int)(y | 1);
        out[I] = (__umul64hi(x, y) ^ x % (y >> 20 | 1)) + quotient + __brevll(x) + __clzll(y >> (x & 63));
    }";
    let input = Vec::from_iter((0..256).map(scramble));
    let expected = input.iter().zip(input.iter().rev()).map(|(&x, &y)| {
        let high = ((u128::from(x) * u128::from(y)) >> 64) as u64 ^ (x % (y >> 20 | 1));
        let terms = [x.reverse_bits(), (y >> (x & 63)).leading_zeros().into()];
        terms
            .into_iter()
            .fold(high.wrapping_add_signed(x as i64 / i64::from(y as i32 | 1)), u64::wrapping_add)
    });
    assert_eq!(run_elementwise::<_, u64>(source, &input), Vec::from_iter(expected));
}

#[test]
fn votes_across_a_warp_and_a_block() {
    let source = "KERNEL(u32, u32) {
        u32 key = in[I] % 5, peers = __popc(__match_any_sync(ALL, key));
        u32 zeros = __syncthreads_count(key == 0), all = __syncthreads_and(key < 5), any = __syncthreads_or(key > 4);
        out[I] = peers + 100 * zeros + 100000 * !!all + 1000000 * !!any;
    }";
    let keys = Vec::from_iter(random_words(384).iter().map(|word| word % 5));
    let count = |at: usize, group: usize, key| {
        keys[at / group * group..][..group].iter().filter(|&&k| k == key).count()
    };
    let expected =
        (0..384).map(|at| (count(at, 32, keys[at]) + 100 * count(at, 128, 0) + 100_000) as u32);
    assert_eq!(run_elementwise::<_, u32>(source, &keys), Vec::from_iter(expected));
}

#[test]
fn cooperative_groups_of_eight() {
    let source = "#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    KERNEL(u32, u32) {
        auto tile = cg::tiled_partition<8>(cg::this_thread_block());
        if (tile.meta_group_rank() % 2) out[I] = cg::reduce(tile, in[I], cg::greater<u32>());
        else out[I] = tile.shfl(in[I], 3);
    }";
    let input = random_words(256);
    let of_tile = |(at, tile): (usize, &[u32])| {
        [if at % 2 == 1 { *tile.iter().max().unwrap() } else { tile[3] }; 8]
    };
    assert_eq!(
        run_elementwise::<_, u32>(source, &input),
        Vec::from_iter(input.chunks(8).enumerate().flat_map(of_tile))
    );
}

#[test]
fn cooperative_groups_of_two_warps_and_of_one_branch() {
    let source = "#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    KERNEL(u32, u32) {
        out[I] = cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), in[I], cg::plus<u32>());
        auto part = cg::binary_partition(cg::tiled_partition<32>(cg::this_thread_block()), T % 32 > 9);
        out[I] += part.shfl(T, 1);
    }";
    let input = random_words(128);
    let second = |at: usize| (at / 32 * 32 + if at % 32 > 9 { 11 } else { 1 }) as u32;
    let expected = (0..128).map(|at| sum(&input[at / 64 * 64..][..64]).wrapping_add(second(at)));
    assert_eq!(run_elementwise::<_, u32>(source, &input), Vec::from_iter(expected));
}
