use cuda_core::{Buffer, Grid, Launch};

fn misuse(grid: Grid, x: Buffer<u32>) -> Launch<'static> {
    Launch::new(grid).reads(&x)
    // E0515
}

fn main() {}
