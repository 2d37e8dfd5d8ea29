//! Runs kernels that were compiled when this program was built.

use cuda_core::{Buffer, Device, Grid, Result, f16};

cuda_core::include_kernels!(mod filters);

fn main() -> Result<()> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let kernels = filters::Kernels::load(&device)?;
    kernels.offset()?.fill(&stream, 0.5)?;
    let filter = filters::Filter::new(2.0, 5);
    let grid = Grid::new([1], [32]);

    let input = Buffer::from_slice(&stream, &[1.0, 2.0, 3.0])?;
    let mut output = Buffer::<f32>::zeros(&stream, 3)?;
    // SAFETY: the kernel reads and writes the three elements of the buffers.
    unsafe { kernels.apply_float.launch(&stream, grid, (filter, &input, &mut output, 3)) }?;
    let floats = output.to_vec(&stream)?;

    let mut halves = Buffer::from_slice(&stream, &[1.0, 2.0, 3.0].map(f16::from_f32))?;
    let both = halves.in_place();
    // SAFETY: the same, and each thread reads its element before it writes it.
    unsafe { kernels.apply_half.launch(&stream, grid, (filter, both, both, 3)) }?;
    let halves = halves.to_vec(&stream)?;

    println!("f32: {floats:?}, f16: {halves:?}");
    assert_eq!(floats, [2.5, 4.5, 5.5]);
    assert_eq!(halves, [2.5, 4.5, 5.5].map(f16::from_f32));
    Ok(())
}
