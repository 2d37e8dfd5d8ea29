//! Adds a tile to each part of a matrix, with one bulk operation for each block.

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

fn run() -> Result<()> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let (shape, tile) = ([40, 20], [16, 8]); // columns first; the tiles hang over two edges
    let mut matrix = Buffer::from_slice(&stream, &[100f32; 800])?;
    let map = TensorMap::new_mut(&device, &mut matrix, &TensorLayout::tiled(&shape, &tile))?;

    let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("add_tile"))?;
    let add_tile = module.kernel::<(TensorMap,)>("add_tile")?;
    // SAFETY: a block has a thread for each value of its tile, and the map clips that to the
    // matrix.
    unsafe { add_tile.launch(&stream, Grid::tile(shape, tile), (&map,)) }?;

    let values = matrix.to_vec(&stream)?;
    println!("The last row is {:?}", &values[760..]);
    assert!((0..800).all(|i| values[i] == (100 + i % 40 % 16) as f32));
    Ok(())
}

fn main() -> Result<ExitCode> {
    match run() {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            println!("Skipped: {error}");
            Ok(ExitCode::from(77))
        }
        outcome => outcome.map(|()| ExitCode::SUCCESS),
    }
}
