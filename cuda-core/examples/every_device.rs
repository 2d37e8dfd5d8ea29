//! Squares a vector that is on the first device, by giving each device in the machine one part.

use std::ops::Range;

use cuda_core::{Buffer, Device, Grid, Module, Program};

const SOURCE: &str = r#"
__global__ void square(const unsigned* from, unsigned* to, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) to[i] = from[i] * from[i];
}"#;

const LEN: u32 = 10_000;

/// One device's share of the work.
struct Share {
    /// Which elements of the vector the device squares.
    range: Range<usize>,
    result: Buffer<u32>,
    /// Kept until the end, because dropping the last handle to a module waits for its kernels.
    _module: Module,
}

fn main() -> Result<(), cuda_core::Error> {
    let count = Device::count()?;
    let first = Device::open(0)?;
    let first_stream = first.new_stream()?;
    let input = Buffer::from_slice(&first_stream, &Vec::from_iter(0..LEN))?;

    // The streams only read the input, so they can all run at the same time.
    let mut shares = Vec::new();
    for ordinal in 0..count {
        let device = Device::open(ordinal)?;
        let stream = device.new_stream()?;
        let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("square"))?;
        let square = module.kernel::<(*const u32, *mut u32, u32)>("square")?;

        let range = input.len() * ordinal / count..input.len() * (ordinal + 1) / count;
        let part = input.slice(range.clone())?;
        let n = part.len() as u32;
        let grid = Grid::cover(part.len(), 256);
        let mut result = Buffer::uninit(&stream, part.len())?;
        if device.can_access_peer(&first)? {
            device.enable_peer_access(&first)?;
            // SAFETY: the kernel touches `n` values of `part` and `result`, and both have that
            // many.
            unsafe { square.launch(&stream, grid, (&part, &mut result, n)) }?;
        } else {
            // The kernel cannot reach the input, so it squares a local copy in place.
            result.copy_from(&stream, &part)?;
            let values = result.in_place();
            // SAFETY: `result` has `n` values, and each thread reads and writes only its own.
            unsafe { square.launch(&stream, grid, (values, values, n)) }?;
        }
        println!("{device:?} takes {range:?}");
        shares.push(Share { range, result, _module: module });
    }

    let mut output = Buffer::uninit(&first_stream, input.len())?;
    for share in &shares {
        // Each copy waits for the kernel that writes its source.
        output.slice_mut(share.range.clone())?.copy_from(&first_stream, &share.result)?;
    }
    assert!(output.to_vec(&first_stream)?.into_iter().eq((0..LEN).map(|n| n * n)));
    Ok(())
}
