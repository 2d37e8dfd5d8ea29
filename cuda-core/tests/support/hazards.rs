//! The kernels of `hazards.cu`, each of which has a planted bug and a fix for it.

use std::sync::LazyLock;

use cuda_core::{Buffer, CompileOption, Grid, Launch, Module, Program, Result};
use cuda_sim::ReportKind::{self, Race, UndefinedInKernel, UninitialisedRead};

use crate::fixture::{counting, device};

pub(crate) const SOURCE: &str = include_str!("hazards.cu");

pub(crate) struct Case {
    pub(crate) kernel: &'static str,
    blocks: u32,
    threads: u32,
    options: fn(Launch) -> Launch,
    /// How many results the fixed kernel has.
    pub(crate) len: u32,
    /// Returns the result with this index.
    pub(crate) result: fn(u32) -> u32,
    /// The kind of the report for the bug, and words that the report has.
    pub(crate) report: (ReportKind, &'static str),
}

const SHARED: (ReportKind, &str) = (Race, "has a race in shared memory");
const GLOBAL: (ReportKind, &str) = (Race, "has a race in global memory");
const COPY: (ReportKind, &str) = (Race, "before the wait for the asynchronous copy");
const UNWRITTEN: (ReportKind, &str) = (UninitialisedRead, "decides what to write");

pub(crate) fn cases() -> Vec<Case> {
    let case = |kernel, [blocks, threads]: [u32; 2], len, result, report| Case {
        kernel,
        blocks,
        threads,
        options: |launch| launch,
        len,
        result,
        report,
    };
    let in_pairs = |case| Case { options: |launch| launch.blocks_per_cluster([2]), ..case };
    let cooperative = |case| Case { options: |launch| launch.cooperative(), ..case };
    let sum_of_tiles = |i| (0..4).map(|tile| 64 * tile + 63 - i).sum();
    vec![
        case("reverse", [1, 64], 64, |i| 63 - i, SHARED),
        case("reuse_tile", [1, 64], 64, sum_of_tiles, SHARED),
        case("swap_in_warp", [1, 32], 32, |i| i ^ 1, SHARED),
        case("half_warps", [1, 32], 32, |i| i ^ 8, SHARED),
        case("relay", [1, 64], 1, |_| 9, SHARED),
        case("named_barrier", [1, 96], 32, |i| 31 - i, SHARED),
        case("barrier_object", [1, 64], 64, |i| 63 - i, SHARED),
        case("load_matrix", [1, 64], 64, |i| i ^ 32, SHARED),
        case("padded_product", [1, 32], 20, |_| 16, UNWRITTEN),
        case("padded_sum", [1, 32], 32, |_| 10f32.to_bits(), UNWRITTEN),
        case("padded_copy", [1, 32], 32, |i| i * 0x01_0101, UNWRITTEN),
        case("padded_struct", [1, 8], 8, |i| 7 - i, UNWRITTEN),
        case("padded_clamp", [1, 32], 20, |i| i, UNWRITTEN),
        case("histogram", [1, 64], 4, |_| 16, UNWRITTEN),
        case("unset_flag", [1, 32], 32, |_| 1, (UninitialisedRead, "decides whether to write")),
        case("same_value", [3, 128], 1, |_| 7, SHARED),
        case("shared_maximum", [1, 64], 64, |_| 63, SHARED),
        case("overlapping_vector", [1, 64], 4, |i| i + 1, GLOBAL),
        case("resident_blocks", [24, 1], 24, |i| i, GLOBAL),
        case("wait_for_group", [1, 32], 64, |i| i, COPY),
        case("others_copies", [1, 64], 64, |i| 63 - i, SHARED),
        case("pipeline", [1, 64], 64, sum_of_tiles, SHARED),
        case("bulk_copy", [1, 64], 64, |i| 63 - i, COPY),
        case("count_blocks", [8, 1], 1, |_| 8, GLOBAL),
        case("global_scratch", [1, 64], 64, |i| 63 - i, GLOBAL),
        case("read_counter", [1, 64], 64, |_| 64, GLOBAL),
        case("swap_loop", [4, 1], 1, |_| 4, GLOBAL),
        case("spin_lock", [3, 40], 1, |_| 120, GLOBAL),
        case("last_block", [4, 64], 64, |i| 4 * i + 384, GLOBAL),
        case("look_back", [40, 1], 40, |i| i * (i + 1) / 2, GLOBAL),
        cooperative(case("whole_grid", [32, 64], 2048, |i| 2047 - i, GLOBAL)),
        in_pairs(case("read_neighbour", [4, 32], 128, |i| i ^ 32, SHARED)),
        in_pairs(case("early_visit", [2, 32], 32, |i| i, (Race, "which can exit first"))),
        // This bug kills the context, so it comes last.
        in_pairs(case("late_visit", [2, 32], 32, |i| i, (UndefinedInKernel, "that has exited"))),
    ]
}

static MODULE: LazyLock<Module> = LazyLock::new(|| {
    let program = Program::new(SOURCE).file_name("hazards.cu").option(CompileOption::LineInfo);
    Module::load(&device(), &program.to_ptx(device().arch()).unwrap()).unwrap()
});

impl Case {
    /// Runs the kernel, with or without its bug, and returns its results.
    pub(crate) fn run(&self, is_fixed: bool) -> Result<Vec<u32>> {
        let stream = device().new_stream()?;
        let kernel = MODULE.kernel::<(*mut u32, *const u32, bool)>(self.kernel)?;
        let mut x = Buffer::zeros(&stream, 4096)?;
        let input = Buffer::from_slice(&stream, &counting(256))?;
        let launch = (self.options)(Launch::new(Grid::new([self.blocks], [self.threads])));
        // SAFETY: no kernel goes beyond these lengths. Only the simulator runs the bugs.
        unsafe { kernel.launch(&stream, launch, (&mut x, &input, is_fixed)) }?;
        x.slice(..self.len as usize)?.to_vec(&stream)
    }
}
