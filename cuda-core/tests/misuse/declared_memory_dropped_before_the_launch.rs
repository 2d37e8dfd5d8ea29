//! A `Launch` cannot outlive the memory that it declares.

use cuda_core::{Buffer, Grid, Launch};

fn misuse(grid: Grid, x: Buffer<u32>) -> Launch<'static> {
    // E0515
    Launch::new(grid).reads(&x)
}

fn main() {}
