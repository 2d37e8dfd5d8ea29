//! Measures double buffering: one stream uploads into one buffer while a second stream computes on
//! the other buffer.

use std::time::{Duration, Instant};

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Device, Grid, Kernel, PinnedBuffer, Stream};
use cudarc::driver::{LaunchConfig, PushKernelArg};

use crate::contest::{Contest, OURS, Row};
use crate::peer::{Cudarc, CudarcModes, RawLaunch};
use crate::setup::{Result, Setup};

/// The number of uploads in one run of the job.
const UPLOADS: usize = 32;
/// The number of elements in each upload, which makes 32 MiB.
const LEN: usize = 8 << 20;
const THREADS_PER_BLOCK: u32 = 256;

/// The job that every contestant runs: upload `input` repeatedly, and sum each upload with a
/// kernel.
struct Job<'a> {
    device: &'a Device,
    slow_sum: Kernel<(*const u32, *mut u32, u32, u32)>,
    /// Every element is 1.
    input: PinnedBuffer<u32>,
    blocks: u32,
    /// How long an upload takes. The kernel runs for as long, so that overlap can halve the time.
    nanoseconds: u32,
}

/// Times the job until it has finished.
pub(crate) fn double_buffering(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let job = Job::new(setup)?;
    let uploads = setup.device.new_stream()?;
    let compute = setup.device.new_stream()?;
    let CudarcModes { default_stream, own_stream, .. } = CudarcModes::new(setup, "slow_sum")?;
    let mut contest = Contest::new(name, &setup.device, 1);
    contest.add("raw, hand-placed events", job.with_raw_calls(&uploads, &compute)?);
    contest.add(OURS, job.with_cuda_core(&uploads, &compute)?);
    contest.add("cuda-core, one stream", job.with_cuda_core(&compute, &compute)?);
    contest.add(default_stream.name, job.with_cudarc(default_stream, false)?);
    contest.add("cudarc, own streams", job.with_cudarc(own_stream, true)?);
    Ok(contest.run(criterion))
}

/// Fails unless every upload was summed.
fn check_sum(sum: &[u32]) -> Result<()> {
    let expected = [(UPLOADS * LEN) as u32];
    if sum != expected {
        return Err(format!("expected the sum {expected:?}, found {sum:?}").into());
    }
    Ok(())
}

/// Allocates the two buffers that the uploads alternate between.
fn two_buffers(stream: &Stream) -> Result<[Buffer<u32>; 2]> {
    Ok([Buffer::uninit(stream, LEN)?, Buffer::uninit(stream, LEN)?])
}

impl<'a> Job<'a> {
    fn new(setup: &'a Setup) -> Result<Self> {
        let device = &setup.device;
        let stream = device.new_stream()?;
        let input = PinnedBuffer::from_slice(device, &vec![1; LEN])?;
        let mut buffer = Buffer::uninit(&stream, LEN)?;
        let mut measure_upload = || -> Result<Duration> {
            let start = Instant::now();
            for _ in 0..UPLOADS {
                buffer.copy_from(&stream, &input)?;
            }
            stream.synchronize()?;
            Ok(start.elapsed() / UPLOADS as u32)
        };
        let upload_time = Duration::min(measure_upload()?, measure_upload()?);
        Ok(Self {
            device,
            slow_sum: setup.module.kernel("slow_sum")?,
            input,
            blocks: device.properties().sm_count,
            nanoseconds: upload_time.as_nanos().try_into()?,
        })
    }

    fn with_cuda_core(
        &self,
        uploads: &Stream,
        compute: &Stream,
    ) -> Result<impl FnMut() -> Result<()>> {
        let mut buffers = two_buffers(compute)?;
        let mut sum = Buffer::<u32>::uninit(compute, 1)?;
        Ok(move || {
            sum.fill(compute, 0)?;
            for index in 0..UPLOADS {
                let buffer = &mut buffers[index % 2];
                buffer.copy_from(uploads, &self.input)?;
                let grid = Grid::new([self.blocks], [THREADS_PER_BLOCK]);
                let args = (&*buffer, &mut sum, LEN as u32, self.nanoseconds);
                // SAFETY: the buffer has `LEN` elements, and the sum has one.
                unsafe { self.slow_sum.launch(compute, grid, args) }?;
            }
            check_sum(&sum.to_vec(compute)?)
        })
    }

    fn with_raw_calls(
        &self,
        uploads: &Stream,
        compute: &Stream,
    ) -> Result<impl FnMut() -> Result<()>> {
        let raw = RawLaunch::new()?;
        let buffers = two_buffers(compute)?;
        let sum = Buffer::<u32>::uninit(compute, 1)?;
        // Each buffer has an event for the end of its upload, and one for the end of its kernel.
        let uploaded = [self.device.new_event()?, self.device.new_event()?];
        let summed = [self.device.new_event()?, self.device.new_event()?];
        let uploads = uploads.as_raw();
        let compute = compute.as_raw();
        // SAFETY: each buffer has `LEN` elements, and the sum has one. The events order the two
        // streams, and both are idle when the closure returns.
        Ok(move || unsafe {
            sys::cuMemsetD32Async(sum.address(), 0, 1, compute)?;
            for index in 0..UPLOADS {
                let buffer = buffers[index % 2].address();
                let uploaded = uploaded[index % 2].as_raw();
                let summed = summed[index % 2].as_raw();
                sys::cuStreamWaitEvent(uploads, summed, 0)?;
                sys::cuMemcpyAsync(buffer, self.input.address(), LEN * size_of::<u32>(), uploads)?;
                sys::cuEventRecord(uploaded, uploads)?;
                sys::cuStreamWaitEvent(compute, uploaded, 0)?;
                let args = (buffer, sum.address(), LEN as u32, self.nanoseconds);
                raw.launch(self.slow_sum.as_raw(), compute, self.blocks, THREADS_PER_BLOCK, args)?;
                sys::cuEventRecord(summed, compute)?;
            }
            let mut total = [0u32];
            let bytes = size_of_val(&total);
            sys::cuMemcpyDtoHAsync_v2(total.as_mut_ptr().cast(), sum.address(), bytes, compute)?;
            sys::cuStreamSynchronize(compute)?;
            check_sum(&total)
        })
    }

    fn with_cudarc(
        &self,
        peer: Cudarc,
        has_two_streams: bool,
    ) -> Result<impl FnMut() -> Result<()>> {
        let Cudarc { stream: compute, kernel, .. } = peer;
        let uploads =
            if has_two_streams { compute.context().new_stream()? } else { compute.clone() };
        // SAFETY: the memory is filled before it is read.
        let mut input = unsafe { compute.context().alloc_pinned::<u32>(LEN) }?;
        input.as_mut_slice()?.fill(1);
        let mut buffers = [compute.alloc_zeros::<u32>(LEN)?, compute.alloc_zeros(LEN)?];
        let mut sum = compute.alloc_zeros::<u32>(1)?;
        let config = LaunchConfig {
            grid_dim: (self.blocks, 1, 1),
            block_dim: (THREADS_PER_BLOCK, 1, 1),
            shared_mem_bytes: 0,
        };
        Ok(move || {
            compute.memset_zeros(&mut sum)?;
            for index in 0..UPLOADS {
                let buffer = &mut buffers[index % 2];
                uploads.memcpy_htod(&input, buffer)?;
                let mut launch = compute.launch_builder(&kernel);
                launch.arg(&*buffer).arg(&mut sum).arg(&(LEN as u32)).arg(&self.nanoseconds);
                // SAFETY: the buffer has `LEN` elements, and the sum has one.
                unsafe { launch.launch(config) }?;
            }
            let total = compute.clone_dtoh(&sum)?;
            compute.synchronize()?;
            check_sum(&total)
        })
    }
}
