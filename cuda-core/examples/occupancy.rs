//! Launches a kernel whose arguments are known only at run time, on a grid that fills the device.

use cuda_core::{ArgList, Buffer, Device, Dynamic, Program};

/// Generates a kernel that adds up `count` vectors, as a compiler that fuses operations would.
fn source(count: usize) -> String {
    let inputs: String = (0..count).map(|i| format!(", const float* x{i}")).collect();
    let terms: String = (0..count).map(|i| format!(" + x{i}[i]")).collect();
    format!(
        "__global__ void sum(float* to, unsigned n {inputs}) {{
            unsigned step = gridDim.x * blockDim.x;
            for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += step) to[i] = {terms};
        }}"
    )
}

fn main() -> Result<(), cuda_core::Error> {
    let count = 5;
    let len = 10_000;
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let module = cuda_core::build(&device, &Program::new(source(count)).kernel("sum"))?;
    let sum = module.kernel::<Dynamic>("sum")?;

    let mut total = Buffer::<f32>::uninit(&stream, len)?;
    let mut args = ArgList::new();
    args.push(&mut total).push(len as u32);
    for number in 1..=count {
        let input = Buffer::from_slice(&stream, &vec![number as f32; len])?;
        // The list keeps the memory alive after `input` is dropped.
        args.push(&input);
    }

    // The kernel needs no dynamic shared memory, whatever the block size.
    let grid = sum.best_grid(|_threads| 0)?;
    println!("{} registers a thread, so {grid:?}", sum.attributes()?.registers);
    // SAFETY: the kernel touches `n` values of each vector, and each has that many.
    unsafe { sum.launch(&stream, grid, &args) }?;
    assert_eq!(total.to_vec(&stream)?, vec![15.0; len]);
    Ok(())
}
