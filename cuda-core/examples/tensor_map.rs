//! Uses a tensor map to add a tile from shared memory to each part of a matrix, with one bulk
//! operation for each block.

use std::process::ExitCode;

use cuda_core::{Buffer, Device, ErrorKind, Grid, Program, Result, TensorLayout, TensorMap};

const SOURCE: &str = r#"
struct alignas(64) CUtensorMap { unsigned long long opaque[16]; }; // as in cuda.h

__global__ void add_tile(const __grid_constant__ CUtensorMap matrix) {
    __shared__ alignas(128) float tile[8][16];
    tile[threadIdx.y][threadIdx.x] = threadIdx.x;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (threadIdx.x + threadIdx.y > 0) return;
    asm volatile(
        "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
        :: "l"(&matrix), "r"(blockIdx.x * 16), "r"(blockIdx.y * 8),
           "r"(unsigned(__cvta_generic_to_shared(tile))) : "memory");
}"#;

const COLUMNS: usize = 40;
const ROWS: usize = 20;

/// The columns and rows of a tile, as in the kernel. The last tiles overhang both edges of the
/// matrix.
const TILE: [u32; 2] = [16, 8];

/// The exit status which tells the test scripts that the machine cannot run this example.
const SKIPPED: u8 = 77;

fn run() -> Result<()> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let mut matrix = Buffer::from_slice(&stream, &[100f32; COLUMNS * ROWS])?;
    let layout = TensorLayout::tiled(&[COLUMNS, ROWS], &TILE);
    let map = TensorMap::new_mut(&device, &mut matrix, &layout)?;

    let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("add_tile"))?;
    let add_tile = module.kernel::<(TensorMap,)>("add_tile")?;
    // SAFETY: a block has one thread for each element of its tile, and the tensor map clips each
    // tile to the matrix.
    unsafe { add_tile.launch(&stream, Grid::tile([COLUMNS, ROWS], TILE), (&map,)) }?;

    let values = matrix.to_vec(&stream)?;
    println!("The last row is {:?}", &values[(ROWS - 1) * COLUMNS..]);
    for (i, &value) in values.iter().enumerate() {
        let column_in_tile = i % COLUMNS % TILE[0] as usize;
        assert_eq!(value, 100.0 + column_in_tile as f32);
    }
    Ok(())
}

fn main() -> Result<ExitCode> {
    match run() {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            println!("Skipped: {error}");
            Ok(ExitCode::from(SKIPPED))
        }
        Err(error) => Err(error),
    }
}
