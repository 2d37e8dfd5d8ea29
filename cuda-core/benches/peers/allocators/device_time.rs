//! Measures whether work on the device is any slower when its memory comes from the pool.

use criterion::Criterion;
use cuda_core::{Buffer, DeviceMemory, Event, Grid, Kernel, MemoryResource, Pool, Stream};

use crate::contest::{Contest, OURS, Row};
use crate::setup::{Result, Setup};

/// How long [`keep_busy`] occupies the streams.
const BUSY_MILLISECONDS: u32 = 30;

/// Launches `kernel`, which is `sleep_then_set`, to sleep and then write the first byte of
/// `memory`.
fn launch_sleep(
    kernel: &Kernel<(*mut u8, u32)>,
    stream: &Stream,
    memory: &mut Buffer<u8>,
    milliseconds: u32,
) -> Result<()> {
    // SAFETY: the kernel writes one byte, and no caller passes an empty buffer.
    Ok(unsafe { kernel.launch(stream, Grid::cover(1, 1), (memory, milliseconds * 1_000_000)) }?)
}

/// Gives each of `streams` unfinished work for a while, and returns an event that marks its end.
pub(super) fn keep_busy(setup: &Setup, streams: &[Stream]) -> Result<Event> {
    let first = &streams[0];
    let end = setup.device.new_event()?;
    let kernel = setup.module.kernel("sleep_then_set")?;
    launch_sleep(&kernel, first, &mut Buffer::uninit(first, 1)?, BUSY_MILLISECONDS)?;
    end.record(first)?;
    for stream in &streams[1..] {
        stream.wait(&end)?;
    }
    Ok(end)
}

/// Returns an operation that copies 1 GiB eight times between two buffers from `resource`, and
/// waits.
fn copies_in(
    stream: &Stream,
    resource: impl MemoryResource + Clone,
) -> Result<impl FnMut() -> Result<()>> {
    let allocate = || Buffer::<u32>::uninit_in(stream, 1 << 28, resource.clone());
    let mut from = allocate()?;
    let mut to = allocate()?;
    from.fill(stream, 0x9E37_79B9)?;
    Ok(move || {
        for _ in 0..8 {
            to.copy_from(stream, &from)?;
        }
        Ok(stream.synchronize()?)
    })
}

/// Times large copies within the device, in plain device memory and in the pool's memory.
pub(crate) fn copy_speed(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let device = &setup.device;
    let stream = device.new_stream()?;
    // A pool that has grown in small steps starts with small chunks of physical memory.
    let grown_pool = Pool::new(device)?;
    let mut small_buffers = Vec::new();
    for _ in 0..4096 {
        small_buffers.push(Buffer::<u8>::uninit_in(&stream, 512 << 10, grown_pool.clone())?);
    }
    drop(small_buffers);

    let mut contest = Contest::new(name, device, 1);
    contest.add("cuMemAlloc memory", copies_in(&stream, DeviceMemory::new(device))?);
    contest.add(OURS, copies_in(&stream, Pool::new(device)?)?);
    contest.add("cuda-core, grown in small steps", copies_in(&stream, grown_pool)?);
    Ok(contest.run(criterion))
}

/// Shows that streams which share a pool still run side by side. On each stream in turn, the host
/// allocates a block, launches a kernel of 1 ms and frees the block. Then it waits for all of them.
pub(crate) fn independent_streams(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let device = &setup.device;
    let kernel = &setup.module.kernel("sleep_then_set")?;
    let contestant = |stream_count: usize, block_size: usize| {
        let mut streams = Vec::new();
        for _ in 0..stream_count {
            streams.push(device.new_stream()?);
        }
        let pool = Pool::new(device)?;
        Result::Ok(move || {
            for stream in &streams {
                let mut block = Buffer::uninit_in(stream, block_size, pool.clone())?;
                launch_sleep(kernel, stream, &mut block, 1)?;
            }
            Ok(device.synchronize()?)
        })
    };
    let mut contest = Contest::new(name, device, 1);
    contest.add("one stream", contestant(1, 1 << 20)?);
    contest.add(OURS, contestant(8, 1 << 20)?);
    contest.add("cuda-core, blocks of 256 MiB", contestant(8, 256 << 20)?);
    Ok(contest.run(criterion))
}
