//! Growing a vector by mapping, beside doubling and copying.

use std::cell::Cell;

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Device, Stream, VirtualVec, default_resource};

use crate::contest::{Contest, Deferred, OURS, Row};
use crate::{Arena, Result};

const STEP: usize = 1 << 20;
const SIZE: usize = 16 << 30;

/// Notes the least free memory that the device has had, while it is on.
struct Gauge<'a>(&'a Device, Cell<Option<usize>>);

impl Gauge<'_> {
    fn read(&self) -> Result<()> {
        let Some(least) = self.1.get() else { return Ok(()) };
        self.1.set(Some(least.min(self.0.free_memory()?)));
        Ok(())
    }

    /// The most memory that `grow` holds, over the final size.
    fn peak_of<K>(&self, grow: impl Fn() -> Result<K>) -> Result<f64> {
        let before = self.0.free_memory()?;
        self.1.set(Some(before));
        drop(grow()?);
        self.0.synchronize()?;
        Ok((before - self.1.take().unwrap_or(before)) as f64 / SIZE as f64)
    }
}

fn by_mapping(stream: &Stream, gauge: &Gauge, reserved: usize) -> Result<VirtualVec<u8>> {
    let mut vec = VirtualVec::new(stream.device(), reserved)?;
    for len in (STEP..=SIZE).step_by(STEP) {
        vec.grow(stream, len, 1)?;
        gauge.read()?;
    }
    Ok(stream.synchronize().map(|()| vec)?)
}

fn by_doubling(stream: &Stream, gauge: &Gauge, is_pooled: bool) -> Result<impl Sized + use<>> {
    let (raw, mut address, mut capacity) = (stream.as_raw(), 0, 0);
    // SAFETY: each call stays within the current allocation, and `cuMemFree` waits for the copy.
    unsafe {
        let free =
            move |at| if is_pooled { sys::cuMemFreeAsync(at, raw) } else { sys::cuMemFree_v2(at) };
        for len in (0..SIZE).step_by(STEP) {
            if len == capacity {
                let old = address;
                capacity = STEP.max(2 * capacity);
                match is_pooled {
                    true => sys::cuMemAllocAsync(&mut address, capacity, raw)?,
                    false => sys::cuMemAlloc_v2(&mut address, capacity)?,
                }
                gauge.read()?;
                if len > 0 {
                    sys::cuMemcpyAsync(address, old, len, raw).and_then(|()| free(old))?;
                }
            }
            sys::cuMemsetD8Async(address + len as u64, 1, STEP, raw)?;
        }
        stream.synchronize()?;
        Ok(Deferred(move || free(address).expect("it was allocated")))
    }
}

pub(crate) fn grow(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    let (device, stream) = (&arena.device, &arena.device.new_stream()?);
    default_resource(device)?.trim();
    if device.free_memory()? < 2 * SIZE {
        println!("{name} is left out: the device has less than {} GiB free.", (2 * SIZE) >> 30);
        return Ok(Vec::new());
    }
    let (gauge, mut contest, mut peaks) =
        (&Gauge(device, None.into()), Contest::new(name, device, 1), Vec::new());
    for (contestant, is_pooled) in
        [("doubling, cuMemAlloc", false), ("doubling, cuMemAllocAsync", true)]
    {
        let grow = move || by_doubling(stream, gauge, is_pooled);
        peaks.push(gauge.peak_of(grow)?);
        contest.enter(contestant, grow);
    }
    for (contestant, reserved) in [(OURS, SIZE), ("cuda-core, nothing reserved", 0)] {
        let grow = move || by_mapping(stream, gauge, reserved);
        peaks.push(gauge.peak_of(grow)?);
        contest.enter(contestant, grow);
    }
    Ok(contest.run_for(9).into_iter().zip(peaks).map(|(row, peak)| row.holding(peak)).collect())
}
