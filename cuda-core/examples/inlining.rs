//! A library's kernel calls a function that its user writes, and link-time optimisation inlines it.

use cuda_core::{Buffer, Device, Grid, Linker, Program, Result};

/// Compiled once, whatever it is linked with.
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
        let users = format!("__device__ float activation(float x) {{ return {body}; }}");
        let linker = library.clone().program(Program::new(users));
        let ptx = linker.to_ptx(device.arch())?;
        assert!(ptx.as_ptx().is_some_and(|ptx| !ptx.contains("activation")), "no call is left");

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
