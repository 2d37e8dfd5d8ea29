//! The first program: compiles a kernel that computes `y += a * x`, and runs it.

use cuda_core::{Buffer, Device, Grid, Program};

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"#;

fn main() -> Result<(), cuda_core::Error> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("saxpy"))?;
    let saxpy = module.kernel::<(f32, *const f32, *mut f32, u32)>("saxpy")?;

    let x = Buffer::from_slice(&stream, &[1.0f32; 1000])?;
    let mut y = Buffer::<f32>::zeros(&stream, 1000)?;
    // SAFETY: the kernel touches the first `n` elements of `x` and `y`, and both have that many.
    unsafe { saxpy.launch(&stream, Grid::cover(1000, 256), (2.0, &x, &mut y, 1000)) }?;

    assert_eq!(y.to_vec(&stream)?, [2.0; 1000]);
    Ok(())
}
