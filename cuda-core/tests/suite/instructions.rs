//! Single PTX instructions on awkward values, against what an H200 computed.
//!
//! Each line of `instructions.txt` has a digest of the results, and PTX in which `(a|b)` stands for
//! both forms, and `/` for PTX's own `|`. A failure prints the lines with the digests found; take
//! those only from a GPU. To see which values differ, name a file in `INSTRUCTION_VALUES` on each
//! driver, and compare the two.

use std::fmt::Write;
use std::{env, fs};

use cuda_core::{Buffer, Grid, Image, Module, bf16, f16};

use crate::fixture::*;

const THREADS: usize = 2048;

/// The letters of the operands `%h1` to `%n3`, with their widths: integers, f16, bf16, pairs of
/// those, f32, f64, and numbers below 70. Results go to `%h0`, `%r0`, `%l0`, `%d0`, `%p0` and
/// `%q0`.
const KINDS: [(char, u32); 10] = [
    ('h', 16),
    ('r', 32),
    ('l', 64),
    ('e', 16),
    ('g', 16),
    ('x', 32),
    ('y', 32),
    ('f', 32),
    ('d', 64),
    ('n', 32),
];

/// The first 1,024 threads get every pair of 32 edge cases, and the rest random values.
fn operand(kind: char, thread: usize, position: usize) -> u64 {
    let random = scramble((thread * 3 + position) as u64 * 256 + kind as u64);
    let edge = (thread < 1024).then(|| [thread, thread / 32, random as usize][position] % 32);
    let integer = |bits: u32| {
        let Some(edge) = edge else { return (random as i64 >> ((random >> 9 & 63) % 48)) as u64 };
        let top = 1u64 << (bits - 1);
        let size = [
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
        if edge % 2 == 0 { size } else { !size }
    };
    let real = |bits: u32, digits: u32, encode: fn(f64) -> u64| {
        let sign = 1u64 << (bits - 1);
        let normal = 1u64 << (digits - 1);
        let infinity = sign - normal;
        match edge.map(|edge| (edge / 2, edge as u64 % 2 * sign)) {
            Some((at @ ..8, sign)) => {
                sign | [
                    0,
                    1,
                    normal - 1,
                    normal,
                    infinity - 1,
                    infinity,
                    infinity | (normal / 2),
                    encode(1.0) + 1,
                ][at]
            }
            Some((at, sign)) => {
                sign | encode(
                    [0.5, 1.0, 1.5, 2.5, 255.5, 65_520.0, 2f64.powi(31), 2f64.powi(63)][at - 8],
                )
            }
            None if thread.is_multiple_of(2) => random & (sign | (sign - 1)),
            None => encode(f64::from(random as i16) / 256.0) ^ ((random >> 16) % normal),
        }
    };
    match kind {
        'h' => integer(16),
        'r' => integer(32),
        'l' => integer(64),
        'e' => real(16, 11, |value| f16::from_f32(value as f32).to_bits().into()),
        'g' => real(16, 8, |value| bf16::from_f32(value as f32).to_bits().into()),
        'x' => operand('e', thread, position) | operand('e', THREADS - 1 - thread, position) << 16,
        'y' => operand('g', thread, position) | operand('g', THREADS - 1 - thread, position) << 16,
        'f' => real(32, 24, |value| (value as f32).to_bits().into()),
        'd' => real(64, 53, f64::to_bits),
        _ => random % 70,
    }
}

fn forms(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('(') else { return vec![pattern.into()] };
    let (choices, after) = rest.split_once(')').unwrap();
    choices.split('|').flat_map(|choice| forms(&[before, choice, after].concat())).collect()
}

/// A kernel that stores a word for each form and thread. `[%at]` is that word, for atomics.
fn kernel(forms: &[String]) -> String {
    let mut ptx = ".version 8.0\n.target sm_90\n.address_size 64
        .entry k(.param .b64 from, .param .b64 to) {
        .reg .b64 %from, %at, %word; .reg .b32 %i, %j; .reg .pred %p<2>, %q0;
        mov.u32 %i, %ctaid.x; mov.u32 %j, %tid.x; mad.lo.u32 %i, %i, 64, %j;
        ld.param.b64 %from, [from]; mad.wide.u32 %from, %i, 240, %from;
        ld.param.b64 %at, [to]; mad.wide.u32 %at, %i, 8, %at;\n"
        .to_string();
    for (index, (kind, bits)) in KINDS.iter().enumerate() {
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
        // Which NaN an f64 is may differ between GPUs.
        let fold = "cvt.u64.u16 %word, %h0; xor.b64 %l0, %l0, %word; cvt.u64.u32 %word, %r0; xor.b64 %l0, %l0, %word;
            @%p0 add.u64 %l0, %l0, 1; @%q0 add.u64 %l0, %l0, 2;
            setp.nan.f64 %p0, %d0, %d0; selp.b64 %word, -1, %d0, %p0; xor.b64 %l0, %l0, %word;";
        let clear = "mov.b16 %h0, 0; mov.b32 %r0, 0; mov.b64 %l0, 0; mov.b64 %d0, 0; mov.pred %p0, 0; mov.pred %q0, 0;";
        let form = form.replace('/', "|");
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
fn every_instruction_computes_what_a_gpu_did() {
    let [stream] = streams();
    let operands = (0..THREADS)
        .flat_map(|thread| KINDS.map(|(kind, _)| [0, 1, 2].map(|at| operand(kind, thread, at))));
    let operands = Buffer::from_slice(&stream, Vec::from_iter(operands).as_flattened()).unwrap();
    let mut changed = String::new();
    let mut values = env::var_os("INSTRUCTION_VALUES").map(|file| (file, String::new()));
    for line in include_str!("instructions.txt").lines() {
        let (recorded, pattern) = line.split_once(' ').unwrap();
        let forms = forms(pattern);
        let module =
            Module::load(&device(), &Image::from_ptx(&kernel(&forms)).unwrap()).expect(pattern);
        let kernel = module.kernel::<(*const u64, *mut u64)>("k").unwrap();
        let mut results = Buffer::zeros(&stream, forms.len() * THREADS).unwrap();
        // SAFETY: each thread reads its 30 operands, and writes its word for each form.
        unsafe { kernel.launch(&stream, Grid::cover(THREADS, 64), (&operands, &mut results)) }
            .unwrap();

        let results = results.to_vec(&stream).unwrap();
        let digest =
            format!("{:016x}", results.iter().fold(0, |digest, word| scramble(digest ^ word)));
        if digest != recorded {
            writeln!(changed, "{digest} {pattern}").unwrap();
        }
        if let Some((_, text)) = &mut values {
            forms
                .iter()
                .zip(results.chunks(THREADS))
                .for_each(|(form, row)| writeln!(text, "{form}: {row:x?}").unwrap());
        }
    }
    values.into_iter().for_each(|(file, text)| fs::write(file, text).unwrap());
    assert!(changed.is_empty(), "these differ from the recording:\n{changed}");
}
