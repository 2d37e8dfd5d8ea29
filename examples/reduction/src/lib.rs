//! Adds up integers on the GPU, with a reduction in shared memory.

use cuda_core::{Buffer, Device, DeviceSlice, Grid, Kernel, Program, Result, Stream};

const THREADS: u32 = 256;
const MAX_BLOCKS: usize = 128;

/// The kernel in `sum.cu`, loaded on one device.
pub struct Sum(Kernel<(*const i32, usize, *mut i64)>);

impl Sum {
    /// Compiles the kernel for `device`.
    pub fn new(device: &Device) -> Result<Self> {
        // The simulator's reports use this file name.
        let program = Program::new(include_str!("sum.cu"))
            .file_name("src/sum.cu")
            .define("THREADS", THREADS)
            .kernel("sum");
        Ok(Self(cuda_core::build(device, &program)?.kernel("sum")?))
    }

    /// Returns the sum of `values`, and blocks until it is known.
    pub fn of(&self, stream: &Stream, values: &DeviceSlice<i32>) -> Result<i64> {
        let mut total = Buffer::zeros(stream, 1)?;
        let blocks = values.len().div_ceil(THREADS as usize).clamp(1, MAX_BLOCKS);
        let grid = Grid::new([blocks as u32], [THREADS]);
        // SAFETY: a block has `THREADS` threads, and the kernel accesses only `values` and `total`.
        unsafe { self.0.launch(stream, grid, (values, values.len(), &mut total)) }?;
        Ok(total.to_vec(stream)?[0])
    }
}
