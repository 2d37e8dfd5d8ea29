//! Double buffering: one stream uploads into one buffer while another computes on the other.

use std::time::Instant;

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Device, Grid, Kernel, PinnedBuffer, Stream};
use cudarc::driver::{LaunchConfig, PushKernelArg};

use crate::contest::{Contest, OURS, Row};
use crate::peer::{Cudarc, RawLaunch, cudarc};
use crate::{Arena, Result};

const ROUNDS: usize = 32;
/// Elements in each upload: 32 MiB.
const LEN: usize = 8 << 20;
const THREADS: u32 = 256;

struct Job<'a> {
    device: &'a Device,
    consume: Kernel<(*const u32, *mut u32, u32, u32)>,
    /// All ones.
    host: PinnedBuffer<u32>,
    blocks: u32,
    /// How long an upload takes, and so the kernel.
    nanoseconds: u32,
}

pub(crate) fn double_buffering(
    name: &'static str,
    arena: &Arena,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let job = Job::new(arena)?;
    let [uploads, compute] = [arena.device.new_stream()?, arena.device.new_stream()?];
    let [default, own, _] = cudarc(arena, "consume")?;
    let mut contest = Contest::new(name, &arena.device, 1);
    contest.enter("raw, hand-placed events", job.raw(&uploads, &compute)?);
    contest.enter(OURS, job.ours(&uploads, &compute)?);
    contest.enter("cuda-core, one stream", job.ours(&compute, &compute)?);
    contest.enter(default.name, job.cudarc(default, false)?);
    contest.enter("cudarc, own streams", job.cudarc(own, true)?);
    Ok(contest.run(criterion))
}

/// A run counts only if every upload was summed.
fn check(sum: &[u32]) -> Result<()> {
    if sum == [(ROUNDS * LEN) as u32] { Ok(()) } else { Err(format!("the sum is {sum:?}").into()) }
}

impl<'a> Job<'a> {
    fn new(arena: &'a Arena) -> Result<Self> {
        let (device, stream) = (&arena.device, arena.device.new_stream()?);
        let host = PinnedBuffer::from_slice(device, &vec![1; LEN])?;
        let mut slot = Buffer::uninit(&stream, LEN)?;
        let mut time_uploads = || {
            let start = Instant::now();
            (0..ROUNDS).try_for_each(|_| slot.copy_from(&stream, &host))?;
            stream.synchronize().map(|()| start.elapsed() / ROUNDS as u32)
        };
        let nanoseconds = time_uploads()?.min(time_uploads()?).as_nanos().try_into()?;
        let (consume, blocks) = (arena.module.kernel("consume")?, device.properties().sm_count);
        Ok(Self { device, consume, host, blocks, nanoseconds })
    }

    fn buffers(stream: &Stream) -> Result<([Buffer<u32>; 2], Buffer<u32>)> {
        Ok((
            [Buffer::uninit(stream, LEN)?, Buffer::uninit(stream, LEN)?],
            Buffer::uninit(stream, 1)?,
        ))
    }

    fn ours(&self, uploads: &Stream, compute: &Stream) -> Result<impl FnMut() -> Result<()>> {
        let (mut slots, mut sum) = Self::buffers(compute)?;
        Ok(move || {
            sum.fill(compute, 0)?;
            for round in 0..ROUNDS {
                let (slot, grid) = (&mut slots[round % 2], Grid::new([self.blocks], [THREADS]));
                slot.copy_from(uploads, &self.host)?;
                let args = (&*slot, &mut sum, LEN as u32, self.nanoseconds);
                // SAFETY: the slot has `LEN` elements, and the sum has one.
                unsafe { self.consume.launch(compute, grid, args) }?;
            }
            check(&sum.to_vec(compute)?)
        })
    }

    fn raw(&self, uploads: &Stream, compute: &Stream) -> Result<impl FnMut() -> Result<()>> {
        let (raw, (slots, sum)) = (RawLaunch::new()?, Self::buffers(compute)?);
        let pair = || Result::Ok([self.device.new_event()?, self.device.new_event()?]);
        let (filled, emptied) = (pair()?, pair()?);
        let (uploads, compute, shape) =
            (uploads.as_raw(), compute.as_raw(), (self.blocks, THREADS));
        // SAFETY: as in `ours`. The events order the two streams, and both are idle at the end.
        Ok(move || unsafe {
            sys::cuMemsetD32Async(sum.address(), 0, 1, compute)?;
            for round in 0..ROUNDS {
                let slot = slots[round % 2].address();
                let (filled, emptied) = (filled[round % 2].as_raw(), emptied[round % 2].as_raw());
                sys::cuStreamWaitEvent(uploads, emptied, 0)?;
                sys::cuMemcpyAsync(slot, self.host.address(), LEN * 4, uploads)?;
                sys::cuEventRecord(filled, uploads)?;
                sys::cuStreamWaitEvent(compute, filled, 0)?;
                let args = (slot, sum.address(), LEN as u32, self.nanoseconds);
                raw.launch(self.consume.as_raw(), compute, shape, args)?;
                sys::cuEventRecord(emptied, compute)?;
            }
            let mut total = [0u32];
            sys::cuMemcpyDtoHAsync_v2(total.as_mut_ptr().cast(), sum.address(), 4, compute)?;
            sys::cuStreamSynchronize(compute)?;
            check(&total)
        })
    }

    fn cudarc(&self, peer: Cudarc, has_two_streams: bool) -> Result<impl FnMut() -> Result<()>> {
        let Cudarc { stream: compute, kernel, .. } = peer;
        let uploads =
            if has_two_streams { compute.context().new_stream()? } else { compute.clone() };
        // SAFETY: it is filled before it is read.
        let mut host = unsafe { compute.context().alloc_pinned::<u32>(LEN) }?;
        host.as_mut_slice()?.fill(1);
        let mut slots = [compute.alloc_zeros::<u32>(LEN)?, compute.alloc_zeros(LEN)?];
        let mut sum = compute.alloc_zeros::<u32>(1)?;
        let (grid_dim, block_dim) = ((self.blocks, 1, 1), (THREADS, 1, 1));
        Ok(move || {
            compute.memset_zeros(&mut sum)?;
            for round in 0..ROUNDS {
                uploads.memcpy_htod(&host, &mut slots[round % 2])?;
                let mut launch = compute.launch_builder(&kernel);
                launch
                    .arg(&slots[round % 2])
                    .arg(&mut sum)
                    .arg(&(LEN as u32))
                    .arg(&self.nanoseconds);
                // SAFETY: as in `ours`.
                unsafe {
                    launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 })
                }?;
            }
            let total = compute.clone_dtoh(&sum)?;
            compute.synchronize()?;
            check(&total)
        })
    }
}
