//! The instructions of the tensor cores, in which a warp works on whole matrices.
//!
//! A pattern can read eight registers of each of the matrices A, B and C, and write eight of D.
//! `{a4}` stands for `{%a0, %a1, %a2, %a3}`. It can also use two areas of random bytes:
//!
//! - `%global` is the address of an area in global memory.
//! - `%shared` and `%generic` are the addresses of an area in shared memory.
//! - `%row` and `%generic_row` are addresses in that area which differ from lane to lane.

use std::collections::HashMap;
use std::fmt::Write;

use cuda_core::{Buffer, Grid, Image, Module};

use super::recording;
use crate::fixture::*;

/// The number of warps that run a product. Other instructions run in one warp.
const WARPS: usize = 72;
/// The number of registers in which a warp holds one matrix.
const REGISTERS: usize = 8 * 32;
/// The number of 64-bit words in each area of memory.
const AREA: usize = 1024;

/// The name of each type of element, its width, and the width of its exponent if it has one.
const ELEMENTS: [(&str, u32, u32); 13] = [
    ("f16", 16, 5),
    ("bf16", 16, 8),
    ("tf32", 32, 8),
    ("f32", 32, 8),
    ("f64", 64, 11),
    ("e4m3", 8, 4),
    ("e5m2", 8, 5),
    ("s32", 32, 0),
    ("s8", 8, 0),
    ("u8", 8, 0),
    ("s4", 4, 0),
    ("u4", 4, 0),
    ("b1", 1, 0),
];

/// The elements of one of the matrices that a form reads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Input {
    /// `a`, `b` or `c`.
    matrix: char,
    bits: u32,
    exponent_bits: u32,
}

impl Input {
    /// Returns the inputs of `form`. Any form but a product gets random bits.
    fn of(form: &str) -> [Self; 3] {
        let find = |word| ELEMENTS.into_iter().find(|&(name, ..)| name == word);
        let types = match form.split(['.', ' ']).filter_map(find).collect::<Vec<_>>()[..] {
            [_, a, b, c] => [a, b, c],
            [_, c] => [ELEMENTS[0], ELEMENTS[0], c],
            _ => [("b64", 64, 0); 3],
        };
        [0, 1, 2].map(|index| {
            let (_, bits, exponent_bits) = types[index];
            Self { matrix: ['a', 'b', 'c'][index], bits, exponent_bits }
        })
    }

    /// Returns the values of the matrix's registers, warp after warp.
    fn registers(self) -> Vec<u64> {
        let register = |index: usize| {
            let mut register = 0;
            for shift in (0..32).step_by(self.bits as usize) {
                let seed = ((index as u64) << 5 | shift) << 8 | self.matrix as u64;
                let element = self.element(index / REGISTERS, scramble(seed));
                register |= (element & u64::MAX >> (64 - self.bits)) << shift;
            }
            register
        };
        (0..WARPS * REGISTERS).map(register).collect()
    }

    /// Makes an element from `random` bits. Each warp has values of one kind.
    fn element(self, warp: usize, random: u64) -> u64 {
        let choice = scramble(random);
        if self.exponent_bits == 0 {
            // Half of the warps have sums near the limits of an `i32`.
            let is_near_limit = self.bits == 32 && warp % 2 == 1;
            let distance = i64::from(random as i32 >> (12 + choice % 16));
            return if is_near_limit { ((1 << 31) + distance) as u64 } else { random };
        }

        let fraction_bits = self.bits - 1 - self.exponent_bits;
        let sign = random & 1 << (self.bits - 1);
        let fraction = random & ((1 << fraction_bits) - 1);
        let top = (1 << self.exponent_bits) - 1;
        let bias = top / 2;
        // The bits of a float whose exponent field is at most `spread` away from `middle`.
        let around = |middle: i64, spread: i64| {
            let exponent = middle - spread + (choice >> 32) as i64 % (2 * spread + 1);
            sign | (exponent.clamp(0, top - 1) as u64) << fraction_bits | fraction
        };
        match (warp % 9, self.matrix) {
            // Similar magnitudes, then differing ones, and then any.
            (0, _) => around(bias, 1),
            (1, _) => around(bias, 6),
            (2, _) => around(bias, bias),
            // Sums that are subnormal, in which half of the elements of C are zero.
            (3, 'c') if choice.is_multiple_of(2) => sign,
            (3, 'c') => around(0, 1),
            (3, _) => around(bias / 2 - warp as i64 / 9, 3),
            // Sums that overflow.
            (4, 'c') => around(top - 2, 2),
            (4, _) => around(bias + bias / 2 - 1, 1),
            // Subnormal factors times large ones.
            (5, 'a') => around(0, 2),
            (5, 'b') => around(top - 4, 3),
            (5, _) => around(bias - 8, 8),
            // Mostly zeros, of either sign or such that their products are all negative.
            (6, 'b') if warp % 2 == 1 => 0,
            (6, _) if warp % 2 == 1 => 1 << (self.bits - 1),
            (6, _) if !choice.is_multiple_of(4) => sign,
            (6, _) => around(bias, bias),
            // A few infinities, NaNs and zeros.
            (7, _) => match choice % 128 {
                0..4 => sign | (top as u64) << fraction_bits,
                4 => sign | (top as u64) << fraction_bits | fraction,
                5..16 => sign,
                _ => around(bias, 2),
            },
            // Powers of two, which give ties and sums that cancel.
            _ => around(bias, warp as i64 / 9) & !fraction,
        }
    }
}

/// Returns the PTX of a kernel that runs `form` in blocks of one warp.
fn kernel_ptx(form: &str) -> String {
    let bits = if form.contains("f64") { 64 } else { 32 };
    let mut form = form.to_string();
    let mut loads = String::new();
    let mut stores = String::new();
    for matrix in ['a', 'b', 'c', 'd'] {
        for len in [1, 2, 4, 8] {
            let list = Vec::from_iter((0..len).map(|index| format!("%{matrix}{index}")));
            form = form.replace(&format!("{{{matrix}{len}}}"), &format!("{{{}}}", list.join(", ")));
        }
        writeln!(loads, "ld.param.b64 %at, [{matrix}]; mad.wide.u32 %at, %thread, 64, %at;")
            .unwrap();
        for index in 0..8 {
            let (register, offset) = (format!("%{matrix}{index}"), 8 * index);
            writeln!(loads, "ld.b{bits} {register}, [%at+{offset}];").unwrap();
            if matrix == 'd' {
                writeln!(stores, "st.b{bits} [%at+{offset}], {register};").unwrap();
            }
        }
    }
    if form.contains('[') {
        // The area in shared memory is copied from the words after the global area, and back.
        loads += "ld.param.b64 %global, [areas]; mad.wide.u32 %copy, %thread, 8, %global;
            cvta.shared.u64 %generic, area; mad.wide.u32 %own, %thread, 8, %generic;
            mov.u32 %shared, area; mul.lo.u32 %row, %thread, 1232; and.b32 %row, %row, 4095;
            cvt.u64.u32 %word, %row; add.u64 %generic_row, %generic, %word;
            add.u32 %row, %row, %shared;\n";
        stores += "bar.sync 0;\n";
        for offset in (0..8 * AREA).step_by(8 * 32) {
            let (copy, own) =
                (format!("[%copy+{}]", 8 * AREA + offset), format!("[%own+{offset}]"));
            writeln!(loads, "ld.b64 %word, {copy}; st.b64 {own}, %word;").unwrap();
            writeln!(stores, "ld.b64 %word, {own}; st.b64 {copy}, %word;").unwrap();
        }
        loads += "bar.sync 0;\n";
    }
    format!(
        ".version 8.7\n.target sm_90\n.address_size 64
        .entry k(.param .b64 a, .param .b64 b, .param .b64 c, .param .b64 d, .param .b64 areas) {{
        .shared .align 128 .b64 area[{AREA}];
        .reg .b{bits} %a<8>, %b<8>, %c<8>, %d<8>;
        .reg .b32 %block, %thread, %shared, %row;
        .reg .b64 %at, %word, %global, %generic, %generic_row, %copy, %own;
        mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x; mad.lo.u32 %thread, %block, 32, %thread;
        {loads}{form};\n{stores}}}"
    )
}

#[test]
fn every_instruction_gives_the_results_recorded_on_a_real_gpu() {
    let [stream] = streams();
    let random_areas = Vec::from_iter((0..2 * AREA as u64).map(scramble));
    let mut buffers = HashMap::new();
    let mut run = |form: &String| {
        let inputs = Input::of(form);
        for input in inputs {
            buffers
                .entry(input)
                .or_insert_with(|| Buffer::from_slice(&stream, &input.registers()).unwrap());
        }
        let [a, b, c] = inputs.map(|input| &buffers[&input]);
        let is_product = form.contains("mma.") && !form.contains('[');
        let warps = if is_product { WARPS } else { 1 };
        let mut d = Buffer::zeros(&stream, warps * REGISTERS).unwrap();
        let mut areas = Buffer::from_slice(&stream, &random_areas).unwrap();

        let module =
            Module::load(&device(), &Image::from_ptx(&kernel_ptx(form)).unwrap()).expect(form);
        let kernel =
            module.kernel::<(*const u64, *const u64, *const u64, *mut u64, *mut u64)>("k").unwrap();
        // SAFETY: each thread accesses its eight words of each matrix, and the forms stay within the
        // two areas.
        unsafe {
            kernel.launch(&stream, Grid::cover(32 * warps, 32), (a, b, c, &mut d, &mut areas))
        }
        .unwrap();

        let mut results = d.to_vec(&stream).expect(form);
        if !is_product {
            results.extend(areas.to_vec(&stream).unwrap());
        }
        // The bits of an f64 NaN may differ between GPUs.
        for word in results.iter_mut().filter(|word| is_product && f64::from_bits(**word).is_nan())
        {
            *word = u64::MAX;
        }
        results
    };
    recording::check(include_str!("matrices.txt"), |forms| forms.iter().map(&mut run).collect());
}
