//! What the pool costs on the device's side.

use criterion::Criterion;
use cuda_core::{Buffer, DeviceMemory, Event, Grid, Kernel, MemoryResource, Pool, Stream};

use crate::contest::{Contest, OURS, Row};
use crate::{Arena, Result};

/// Writes a byte, and takes so many nanoseconds.
type Linger = Kernel<(*mut u8, u32)>;

fn linger(
    kernel: &Linger,
    stream: &Stream,
    memory: &mut Buffer<u8>,
    milliseconds: u32,
) -> Result<()> {
    // SAFETY: no buffer here is empty.
    Ok(unsafe { kernel.launch(stream, Grid::cover(1, 1), (memory, milliseconds * 1_000_000)) }?)
}

/// Gives all of `streams` work that lasts until the event that it returns, 30 ms from now.
pub(super) fn keep_busy(arena: &Arena, streams: &[Stream]) -> Result<Event> {
    let (first, event) = (&streams[0], arena.device.new_event()?);
    linger(&arena.module.kernel("linger")?, first, &mut Buffer::uninit(first, 1)?, 30)?;
    event.record(first)?;
    streams[1..].iter().try_for_each(|stream| stream.wait(&event))?;
    Ok(event)
}

/// A copy of 1 GiB, until it has finished.
pub(crate) fn copy_speed(
    name: &'static str,
    arena: &Arena,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    fn copy(
        stream: &Stream,
        resource: impl MemoryResource + Clone,
    ) -> Result<impl FnMut() -> Result<()>> {
        let buffer = || Buffer::<u32>::uninit_in(stream, 1 << 28, resource.clone());
        let (mut from, mut to) = (buffer()?, buffer()?);
        from.fill(stream, 0x9E37_79B9)?;
        Ok(move || {
            Ok((0..8)
                .try_for_each(|_| to.copy_from(stream, &from))
                .and_then(|()| stream.synchronize())?)
        })
    }

    let (device, stream) = (&arena.device, arena.device.new_stream()?);
    // A pool that grew in small steps starts with small chunks.
    let used = Pool::new(device)?;
    let small = (0..4096).map(|_| Buffer::<u8>::uninit_in(&stream, 512 << 10, used.clone()));
    drop(small.collect::<cuda_core::Result<Vec<_>>>()?);

    let mut contest = Contest::new(name, device, 1);
    contest.enter("cuMemAlloc memory", copy(&stream, DeviceMemory::new(device))?);
    contest.enter(OURS, copy(&stream, Pool::new(device)?)?);
    contest.enter("cuda-core, grown in small steps", copy(&stream, used)?);
    Ok(contest.run(criterion))
}

/// On each stream in turn: allocate, launch a kernel of 1 ms, free. Until all have finished.
pub(crate) fn independent_streams(
    name: &'static str,
    arena: &Arena,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let (device, kernel) = (&arena.device, &arena.module.kernel("linger")?);
    let round = |count: usize, size: usize| {
        let streams =
            (0..count).map(|_| device.new_stream()).collect::<cuda_core::Result<Vec<_>>>()?;
        let pool = Pool::new(device)?;
        Result::Ok(move || {
            for stream in &streams {
                linger(kernel, stream, &mut Buffer::uninit_in(stream, size, pool.clone())?, 1)?;
            }
            Ok(device.synchronize()?)
        })
    };
    let mut contest = Contest::new(name, device, 1);
    contest.enter("one stream", round(1, 1 << 20)?);
    contest.enter(OURS, round(8, 1 << 20)?);
    contest.enter("cuda-core, blocks of 256 MiB", round(8, 256 << 20)?);
    Ok(contest.run(criterion))
}
