//! The instructions in which each thread computes on a few registers.

use std::fmt::Write;

use cuda_core::{Buffer, Grid, Image, Module, bf16, f16};

use super::recording;
use crate::fixture::*;

const THREADS: usize = 2048;

/// The letter and the width in bits of each kind of operand. A pattern can read three registers of
/// each kind, such as `%h1`, `%h2` and `%h3`. It writes its results to `%h0`, `%r0`, `%l0`, `%d0`,
/// `%p0` and `%q0`.
const OPERAND_KINDS: [(char, u32); 10] = [
    ('h', 16), // integer
    ('r', 32), // integer
    ('l', 64), // integer
    ('e', 16), // f16
    ('g', 16), // bf16
    ('x', 32), // pair of f16
    ('y', 32), // pair of bf16
    ('f', 32), // f32
    ('d', 64), // f64
    ('n', 32), // integer below 70
];

/// Returns the bits of a thread's operand of `kind` at `position`, which is 0, 1 or 2.
///
/// The first 1,024 threads get every pair of the 32 edge cases as their first two operands, and a
/// random edge case as their third. The other threads get random values.
fn operand(kind: char, thread: usize, position: usize) -> u64 {
    let random = scramble((thread * 3 + position) as u64 * 256 + kind as u64);
    let edge = (thread < 1024).then(|| [thread, thread / 32, random as usize][position] % 32);
    let integer = |bits: u32| {
        let Some(edge) = edge else { return (random as i64 >> ((random >> 9 & 63) % 48)) as u64 };
        let top = 1u64 << (bits - 1);
        let magnitude = [
            0,
            1,
            2,
            7,
            127,
            128,
            255,
            256,
            2049,
            32_767,
            65_520,
            1 << 23,
            16_777_217,
            top - 1,
            top,
            top / 2,
        ][edge / 2];
        if edge % 2 == 0 { magnitude } else { !magnitude }
    };
    let float = |bits: u32, digits: u32, encode: fn(f64) -> u64| {
        let sign = 1u64 << (bits - 1);
        let min_normal = 1u64 << (digits - 1);
        let infinity = sign - min_normal;
        // The lowest bit of an edge case's number selects the sign, and the other bits select the
        // value.
        match edge.map(|edge| (edge / 2, edge as u64 % 2 * sign)) {
            Some((at @ ..8, sign)) => {
                sign | [
                    0,
                    1,
                    min_normal - 1,
                    min_normal,
                    infinity - 1,
                    infinity,
                    infinity | (min_normal / 2),
                    encode(1.0) + 1,
                ][at]
            }
            Some((at, sign)) => {
                sign | encode(
                    [0.5, 1.0, 1.5, 2.5, 255.5, 65_520.0, 2f64.powi(31), 2f64.powi(63)][at - 8],
                )
            }
            None if thread.is_multiple_of(2) => random & (sign | (sign - 1)),
            None => encode(f64::from(random as i16) / 256.0) ^ ((random >> 16) % min_normal),
        }
    };
    match kind {
        'h' => integer(16),
        'r' => integer(32),
        'l' => integer(64),
        'e' => float(16, 11, |value| f16::from_f32(value as f32).to_bits().into()),
        'g' => float(16, 8, |value| bf16::from_f32(value as f32).to_bits().into()),
        'x' => operand('e', thread, position) | operand('e', THREADS - 1 - thread, position) << 16,
        'y' => operand('g', thread, position) | operand('g', THREADS - 1 - thread, position) << 16,
        'f' => float(32, 24, |value| (value as f32).to_bits().into()),
        'd' => float(64, 53, f64::to_bits),
        _ => random % 70,
    }
}

/// Returns the PTX of a kernel that runs each form and stores one 64-bit word for each form and
/// thread. An atomic instruction can address that word as `[%at]`.
fn kernel_ptx(forms: &[String]) -> String {
    let mut ptx = ".version 8.2\n.target sm_90\n.address_size 64
        .entry k(.param .b64 from, .param .b64 to) {
        .reg .b64 %from, %at, %word; .reg .b32 %i, %j; .reg .pred %p<2>, %q0;
        mov.u32 %i, %ctaid.x; mov.u32 %j, %tid.x; mad.lo.u32 %i, %i, 64, %j;
        ld.param.b64 %from, [from]; mad.wide.u32 %from, %i, 240, %from;
        ld.param.b64 %at, [to]; mad.wide.u32 %at, %i, 8, %at;\n"
        .to_string();
    for (index, (kind, bits)) in OPERAND_KINDS.iter().enumerate() {
        writeln!(ptx, ".reg .b{bits} %{kind}<4>;").unwrap();
        for position in 0..3 {
            writeln!(
                ptx,
                "ld.b{bits} %{kind}{}, [%from+{}];",
                position + 1,
                8 * (3 * index + position)
            )
            .unwrap();
        }
    }
    ptx += "setp.lt.u32 %p1, %n3, 35;\n";
    for form in forms {
        // Combine all result registers into one word. An f64 NaN is replaced by a constant, because
        // its bits may differ between GPUs.
        let fold = "cvt.u64.u16 %word, %h0; xor.b64 %l0, %l0, %word; cvt.u64.u32 %word, %r0; xor.b64 %l0, %l0, %word;
            @%p0 add.u64 %l0, %l0, 1; @%q0 add.u64 %l0, %l0, 2;
            setp.nan.f64 %p0, %d0, %d0; selp.b64 %word, -1, %d0, %p0; xor.b64 %l0, %l0, %word;";
        let clear = "mov.b16 %h0, 0; mov.b32 %r0, 0; mov.b64 %l0, 0; mov.b64 %d0, 0; mov.pred %p0, 0; mov.pred %q0, 0;";
        writeln!(
            ptx,
            "{clear}\n{form};\n{fold}\nst.b64 [%at], %l0; add.u64 %at, %at, {};",
            8 * THREADS
        )
        .unwrap();
    }
    ptx + "}"
}

#[test]
fn every_instruction_gives_the_results_recorded_on_a_real_gpu() {
    let [stream] = streams();
    let operands = (0..THREADS).flat_map(|thread| {
        OPERAND_KINDS.map(|(kind, _)| [0, 1, 2].map(|at| operand(kind, thread, at)))
    });
    let operands = Buffer::from_slice(&stream, Vec::from_iter(operands).as_flattened()).unwrap();
    recording::check(include_str!("scalars.txt"), |forms| {
        let image = Image::from_ptx(&kernel_ptx(forms)).unwrap();
        let module = Module::load(&device(), &image).expect(&forms[0]);
        let kernel = module.kernel::<(*const u64, *mut u64)>("k").unwrap();
        let mut results = Buffer::zeros(&stream, forms.len() * THREADS).unwrap();
        // SAFETY: each thread reads its 30 operands, and writes its word for each form.
        unsafe { kernel.launch(&stream, Grid::cover(THREADS, 64), (&operands, &mut results)) }
            .unwrap();
        results.to_vec(&stream).expect(&forms[0]).chunks(THREADS).map(Vec::from).collect()
    });
}
