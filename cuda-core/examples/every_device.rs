//! Squares a vector that lies on the first device, a part on each device that there is.

use cuda_core::{Buffer, Device, Grid, Program};

const SOURCE: &str = r#"
__global__ void square(const unsigned* from, unsigned* to, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) to[i] = from[i] * from[i];
}"#;

const LEN: u32 = 10_000;

fn main() -> Result<(), cuda_core::Error> {
    let (first, count) = (Device::open(0)?, Device::count()?);
    let home = first.new_stream()?;
    let input = Buffer::from_slice(&home, &Vec::from_iter(0..LEN))?;

    // Streams only read the input, so they all run at once.
    let mut results = Vec::new();
    for ordinal in 0..count {
        let device = Device::open(ordinal)?;
        let stream = device.new_stream()?;
        let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("square"))?;
        let square = module.kernel::<(*const u32, *mut u32, u32)>("square")?;

        let range = input.len() * ordinal / count..input.len() * (ordinal + 1) / count;
        let (part, n) = (input.slice(range.clone())?, range.len() as u32);
        let (mut result, grid) =
            (Buffer::uninit(&stream, part.len())?, Grid::cover(part.len(), 256));
        if device.can_access_peer(&first)? {
            device.enable_peer_access(&first)?;
            // SAFETY: the kernel touches `n` values of each, and both have that many.
            unsafe { square.launch(&stream, grid, (&part, &mut result, n)) }?;
        } else {
            result.copy_from(&stream, &part)?;
            let both = result.in_place();
            // SAFETY: as above, and each thread reads its value before it writes that.
            unsafe { square.launch(&stream, grid, (both, both, n)) }?;
        }
        println!("{device:?} takes {range:?}");
        // Dropping the last handle to a module would wait for its kernel.
        results.push((range, result, module));
    }

    let mut output = Buffer::uninit(&home, input.len())?;
    for (range, result, _) in &results {
        output.slice_mut(range.clone())?.copy_from(&home, result)?; // waits for that device
    }
    assert!(output.to_vec(&home)?.into_iter().eq((0..LEN).map(|n| n * n)));
    Ok(())
}
