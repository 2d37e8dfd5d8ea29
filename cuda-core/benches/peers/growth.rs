//! Compares two ways to grow a vector on the device: mapping more memory at its end, and doubling
//! its allocation and copying.

use std::cell::Cell;

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Device, Stream, VirtualVec, default_resource};

use crate::contest::{Contest, OURS, OnDrop, Row};
use crate::setup::{Result, Setup};

/// The number of bytes that are appended and filled at a time.
const STEP: usize = 1 << 20;
const FINAL_SIZE: usize = 16 << 30;

/// Measures how much device memory a contestant needs, in a run that is not timed.
struct MemoryGauge<'a> {
    device: &'a Device,
    /// The lowest free memory seen in the current measurement. It is `None` during timed runs.
    min_free: Cell<Option<usize>>,
}

impl MemoryGauge<'_> {
    /// Notes the device's free memory, if a measurement is under way.
    fn sample(&self) -> Result<()> {
        let Some(min_free) = self.min_free.get() else { return Ok(()) };
        self.min_free.set(Some(min_free.min(self.device.free_memory()?)));
        Ok(())
    }

    /// Runs `grow` once, and returns the most memory that it held, divided by the final size.
    fn measure_peak<V>(&self, grow: impl Fn() -> Result<V>) -> Result<f64> {
        let free_before = self.device.free_memory()?;
        self.min_free.set(Some(free_before));
        drop(grow()?);
        self.device.synchronize()?;
        let min_free = self.min_free.take().unwrap_or(free_before);
        Ok((free_before - min_free) as f64 / FINAL_SIZE as f64)
    }
}

/// Grows a `VirtualVec` that starts with `reserved` bytes of address space.
fn by_mapping(stream: &Stream, gauge: &MemoryGauge, reserved: usize) -> Result<VirtualVec<u8>> {
    let mut vector = VirtualVec::new(stream.device(), reserved)?;
    for len in (STEP..=FINAL_SIZE).step_by(STEP) {
        vector.grow(stream, len, 1)?;
        gauge.sample()?;
    }
    stream.synchronize()?;
    Ok(vector)
}

/// Grows a vector with raw driver calls, and returns a guard that frees it. With `is_pooled`, the
/// memory comes from the driver's stream-ordered pool.
fn by_doubling(
    stream: &Stream,
    gauge: &MemoryGauge,
    is_pooled: bool,
) -> Result<impl Sized + use<>> {
    let raw_stream = stream.as_raw();
    let mut address = 0;
    let mut capacity = 0;
    // SAFETY: each copy and fill stays within its allocations. An old allocation is freed after the
    // copy from it: in stream order, or by `cuMemFree`, which waits for the copy.
    unsafe {
        let free = move |address| {
            if is_pooled {
                sys::cuMemFreeAsync(address, raw_stream)
            } else {
                sys::cuMemFree_v2(address)
            }
        };
        for len in (0..FINAL_SIZE).step_by(STEP) {
            if len == capacity {
                let old_address = address;
                capacity = STEP.max(2 * capacity);
                if is_pooled {
                    sys::cuMemAllocAsync(&mut address, capacity, raw_stream)?;
                } else {
                    sys::cuMemAlloc_v2(&mut address, capacity)?;
                }
                gauge.sample()?;
                if len > 0 {
                    sys::cuMemcpyAsync(address, old_address, len, raw_stream)?;
                    free(old_address)?;
                }
            }
            sys::cuMemsetD8Async(address + len as u64, 1, STEP, raw_stream)?;
        }
        stream.synchronize()?;
        Ok(OnDrop(move || free(address).expect("the vector is still allocated")))
    }
}

/// Times the growth from nothing to the final size, and measures its peak memory.
pub(crate) fn grow(name: &'static str, setup: &Setup, _: &mut Criterion) -> Result<Vec<Row>> {
    let device = &setup.device;
    let stream = &device.new_stream()?;
    default_resource(device)?.trim();
    let needed = 2 * FINAL_SIZE;
    if device.free_memory()? < needed {
        println!("{name} is left out: the device has less than {} GiB free.", needed >> 30);
        return Ok(Vec::new());
    }

    let gauge = &MemoryGauge { device, min_free: Cell::new(None) };
    let mut contest = Contest::new(name, device, 1);
    let mut peaks = Vec::new();
    for (contestant, is_pooled) in
        [("doubling, cuMemAlloc", false), ("doubling, cuMemAllocAsync", true)]
    {
        let grow = move || by_doubling(stream, gauge, is_pooled);
        peaks.push(gauge.measure_peak(grow)?);
        contest.add(contestant, grow);
    }
    for (contestant, reserved) in [(OURS, FINAL_SIZE), ("cuda-core, nothing reserved", 0)] {
        let grow = move || by_mapping(stream, gauge, reserved);
        peaks.push(gauge.measure_peak(grow)?);
        contest.add(contestant, grow);
    }

    let mut rows = contest.run_rounds(9);
    for (row, peak) in rows.iter_mut().zip(peaks) {
        row.peak_memory = Some(peak);
    }
    Ok(rows)
}
