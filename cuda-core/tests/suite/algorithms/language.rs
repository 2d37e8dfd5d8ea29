//! C++ language features such as calls, local arrays and branches, compiled with and without
//! optimisation.

use super::*;

/// Checks that the device function `u32 f(u32)` in `source` computes the same as `function`, in
/// both an optimised and a debug build.
#[track_caller]
fn check(source: &str, function: impl Fn(u32) -> u32) {
    let program = program(&[source, "KERNEL(u32, u32) { out[I] = f(in[I]); }"].concat());
    let input = random_words(128);
    let expected = Vec::from_iter(input.iter().copied().map(function));
    for flag in ["-lineinfo", "-G"] {
        let results: Vec<u32> = run(&program.clone().flag(flag), Grid::cover(128, 64), &input, 128);
        assert_eq!(results, expected, "with {flag}");
    }
}

#[test]
fn loops_of_different_lengths() {
    let source = "__device__ u32 f(u32 seed) {
        u32 steps = 0;
        for (u64 x = seed % 10000 + 1; x != 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
        return steps;
    }";
    let next = |&x: &u64| (x != 1).then(|| if x % 2 == 1 { 3 * x + 1 } else { x / 2 });
    check(source, |seed| {
        std::iter::successors(Some(u64::from(seed % 10_000 + 1)), next).count() as u32 - 1
    });
}

#[test]
fn recursion_with_structs_by_value() {
    let source = "struct Pair { u8 depth; u64 sum; };
    __device__ __noinline__ Pair walk(Pair p) {
        if (p.depth < 2) return {p.depth, p.sum + p.depth};
        Pair left = walk({u8(p.depth - 1), p.sum});
        return walk({u8(p.depth - 2), left.sum});
    }
    __device__ u32 f(u32 x) { return walk({u8(x % 7), x}).sum; }";
    check(source, |x| x.wrapping_add([0, 1, 1, 2, 3, 5, 8][x as usize % 7]));
}

#[test]
fn virtual_calls_and_function_pointers() {
    let source = "struct Step { __device__ virtual u32 of(u32 x) const { return x + 1; } };
    struct Twice : Step { __device__ u32 of(u32 x) const override { return 2 * x; } };
    __device__ u32 flip(u32 x) { return ~x; }
    __device__ u32 halve(u32 x) { return x / 2; }
    __device__ u32 (*table[])(u32) = {flip, halve};
    __device__ __noinline__ u32 apply(const Step* step, u32 x) { return step->of(x); }
    __device__ u32 f(u32 x) { Step a; Twice b; return table[x >> 1 & 1](apply(x & 1 ? &a : &b, x)); }";
    check(source, |x| {
        let stepped = if x & 1 == 1 { x.wrapping_add(1) } else { x.wrapping_mul(2) };
        if x & 2 == 0 { !stepped } else { stepped / 2 }
    });
}

#[test]
fn a_long_switch() {
    let cases =
        String::from_iter((0..24).map(|n| format!("case {n}: return x / {} + (x >> {n});", n + 3)));
    let source =
        format!("__device__ u32 f(u32 x) {{ switch (x % 27) {{ {cases} default: return 5; }} }}");
    check(
        &source,
        |x| if x % 27 < 24 { (x / (x % 27 + 3)).wrapping_add(x >> (x % 27)) } else { 5 },
    );
}

#[test]
fn insertion_sort_of_a_local_array() {
    let source = "__device__ __noinline__ void sort(signed char* keys, int len) {
        for (int i = 1; i < len; i++)
            for (int j = i; j && keys[j] < keys[j - 1]; j--) { int key = keys[j]; keys[j] = keys[j - 1]; keys[j - 1] = key; }
    }
    __device__ u32 f(u32 x) {
        signed char keys[25];
        for (int i = 0; i < 25; i++) keys[i] = x >> i;
        sort(keys, 25);
        return keys[x % 25];
    }";
    check(source, |x| {
        let mut keys = Vec::from_iter((0..25).map(|at| (x >> at) as i8));
        keys.sort_unstable();
        keys[x as usize % 25] as u32
    });
}

#[test]
fn a_generic_pointer_reaches_every_address_space() {
    let source = r#"__device__ u32 global = 11;
    __constant__ u32 constant = 22;
    __device__ const char* text = "abc";
    __device__ __noinline__ u32 read(const u32* p) { return *p + 100 * __isShared(p); }
    __device__ u32 f(u32 x) {
        __shared__ u32 shared[64];
        u32 local = 44;
        shared[T] = 33;
        const u32* all[] = {&global, &constant, &shared[T], &local};
        return read(all[x % 4]) + 1000 * text[x % 3];
    }"#;
    check(source, |x| [11, 22, 133, 44][x as usize % 4] + 1000 * (97 + x % 3));
}
