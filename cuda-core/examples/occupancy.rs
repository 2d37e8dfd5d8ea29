//! Launches a kernel whose arguments are known only at run time, on a grid that fills the device.

use cuda_core::{ArgList, Buffer, Device, Dynamic, Program};

/// A kernel that adds up `count` vectors, as a fusing compiler would write one.
fn source(count: usize) -> String {
    let inputs = String::from_iter((0..count).map(|i| format!(", const float* x{i}")));
    let terms = String::from_iter((0..count).map(|i| format!(" + x{i}[i]")));
    format!(
        "__global__ void sum(float* to, unsigned n {inputs}) {{
            unsigned step = gridDim.x * blockDim.x;
            for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += step) to[i] = {terms};
        }}"
    )
}

fn main() -> Result<(), cuda_core::Error> {
    let (device, count, len) = (Device::open(0)?, 5, 10_000);
    let stream = device.new_stream()?;
    let module = cuda_core::build(&device, &Program::new(source(count)).kernel("sum"))?;
    let sum = module.kernel::<Dynamic>("sum")?;

    let (mut total, mut args) = (Buffer::<f32>::uninit(&stream, len)?, ArgList::new());
    args.push(&mut total).push(len as u32);
    for number in 1..=count {
        args.push(&Buffer::from_slice(&stream, &vec![number as f32; len])?); // the list keeps it
    }

    let grid = sum.best_grid(|_| 0)?;
    println!("{} registers a thread, so {grid:?}", sum.attributes()?.registers);
    // SAFETY: the kernel touches `n` values of each vector, and each has that many.
    unsafe { sum.launch(&stream, grid, &args) }?;
    assert_eq!(total.to_vec(&stream)?, vec![15.0; len]);
    Ok(())
}
