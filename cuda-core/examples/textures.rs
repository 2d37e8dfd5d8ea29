//! Doubles the size of an image. The kernel reads through a texture, which interpolates between the
//! pixels, and writes through a surface.

use std::process::ExitCode;

use cuda_core::{Array, Device, ErrorKind, Grid, Program, Result, Sampling, Surface, Texture};

const SOURCE: &str = r#"
__global__ void enlarge(cudaTextureObject_t from, cudaSurfaceObject_t to) {
    int x = threadIdx.x, y = threadIdx.y;
    surf2Dwrite(tex2D<float>(from, (x + 0.5f) / 2, (y + 0.5f) / 2), to, x * sizeof(float), y);
}"#;

/// The exit status which tells the test scripts that the machine cannot run this example.
const SKIPPED: u8 = 77;

fn run() -> Result<()> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let mut small = Array::<f32>::uninit(&device, [2, 1])?;
    let mut large = Array::<f32>::uninit(&device, [4, 2])?;
    small.copy_from_slice(&stream, &[0.0, 8.0])?;
    let from = Texture::of_array(&small, Sampling::new().linear())?;
    let to = Surface::of_array(&mut large)?;

    let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("enlarge"))?;
    let enlarge = module.kernel::<(Texture, Surface)>("enlarge")?;
    // SAFETY: there is a thread for each pixel of the surface, and no more.
    unsafe { enlarge.launch(&stream, Grid::new([1, 1], [4, 2]), (&from, &to)) }?;

    let pixels = large.to_vec(&stream)?;
    println!("{pixels:?}");
    assert_eq!(pixels, [[0.0, 2.0, 6.0, 8.0]; 2].concat());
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
