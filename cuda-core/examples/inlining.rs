//! Links a library's kernel with a function that the library's user writes. Link-time optimisation
//! inlines the function into the kernel.

use cuda_core::{Buffer, Device, Grid, Linker, Program, Result};

/// The library's source. It is compiled only once, however many functions it is linked with.
const LIBRARY: &str = "
__device__ float activation(float x);

template <class T> __global__ void activate(T* values, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] = activation(values[i]);
}";

fn main() -> Result<()> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let library = Linker::new().program(Program::new(LIBRARY).kernel("activate<float>"));

    for (body, expected) in [("fmaxf(x, 0)", [0.0, 0.0, 3.0]), ("x * x", [4.0, 1.0, 9.0])] {
        let user_source = format!("__device__ float activation(float x) {{ return {body}; }}");
        let linker = library.clone().program(Program::new(user_source));
        let image = linker.to_ptx(device.arch())?;
        let ptx = image.as_ptx().expect("`to_ptx` makes PTX");
        assert!(!ptx.contains("activation"), "the call was not inlined");

        let module = cuda_core::build(&device, &linker)?;
        let activate = module.kernel::<(*mut f32, u32)>("activate<float>")?;
        let mut values = Buffer::from_slice(&stream, &[-2.0, -1.0, 3.0])?;
        // SAFETY: the kernel touches the first `n` values, and there are that many.
        unsafe { activate.launch(&stream, Grid::cover(3, 32), (&mut values, 3)) }?;
        let values = values.to_vec(&stream)?;
        println!("{body}: {values:?}");
        assert_eq!(values, expected);
    }
    Ok(())
}
