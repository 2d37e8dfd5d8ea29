//! These tests run on the simulator, or on a GPU with `CUDA_CORE_DRIVER=libcuda.so.1`.

use cuda_core::{Buffer, Device, Result};
use reduction::Sum;

fn sum_on_device(values: &[i32]) -> Result<i64> {
    cuda_sim::init();
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let values = Buffer::from_slice(&stream, values)?;
    Sum::new(&device)?.of(&stream, &values)
}

#[test]
fn sums_agree_with_the_cpu_around_the_sizes_of_a_block_and_a_grid() -> Result<()> {
    for len in [0, 1, 255, 256, 257, 32_768, 32_769, 100_000] {
        let values = Vec::from_iter((0..len).map(|index| index % 1000 - 300));
        let expected: i64 = values.iter().copied().map(i64::from).sum();
        assert_eq!(sum_on_device(&values)?, expected, "{len} values");
    }
    Ok(())
}

#[test]
fn a_sum_may_exceed_32_bits() -> Result<()> {
    assert_eq!(sum_on_device(&[i32::MIN; 1000])?, 1000 * i64::from(i32::MIN));
    Ok(())
}
