//! Host time of launching and allocating.

use std::hint::black_box;

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Grid, Kernel, Stream};
use cudarc::driver::{CudaSlice, LaunchConfig, PushKernelArg};

use crate::contest::{Contest, OURS, Row};
use crate::peer::{Cudarc, RawLaunch, cudarc};
use crate::{Arena, Result};

/// Well under the 1,000 or so launches that a stream's queue holds, so that none blocks.
const BATCH: u32 = 200;
/// Elements in each buffer: 1 MiB.
const LEN: usize = 1 << 18;
/// Elements that the kernel touches, so few that the device keeps up.
const N: u32 = 32;

/// Never the size of the block that was just freed, which the pool has a short way for.
const CHANGING: &str = "cuda-core, changing sizes";

fn changing_len() -> impl FnMut() -> usize {
    let mut step = 0;
    move || {
        step = (step + 1) % 8;
        LEN - step * LEN / 16
    }
}

/// What we and the raw calls share: the very same stream, function and input.
struct Saxpy {
    stream: Stream,
    kernel: Kernel<(f32, *const f32, *mut f32, u32)>,
    x: Buffer<f32>,
}

impl Saxpy {
    fn new(arena: &Arena) -> Result<Self> {
        let stream = arena.device.new_stream()?;
        Ok(Self { kernel: arena.module.kernel("saxpy")?, x: Buffer::zeros(&stream, LEN)?, stream })
    }

    fn launch(&self, y: &mut Buffer<f32>) -> Result<()> {
        let grid = Grid::cover(black_box(N as usize), N);
        // SAFETY: both buffers have more than `N` elements.
        Ok(unsafe { self.kernel.launch(&self.stream, grid, (2.0, &self.x, y, N)) }?)
    }

    /// A raw launch, again and again.
    fn raw(&self) -> Result<impl FnMut() -> Result<()>> {
        let (raw, y) = (RawLaunch::new()?, Buffer::<f32>::zeros(&self.stream, LEN)?);
        let (function, stream, x) = (self.kernel.as_raw(), self.stream.as_raw(), self.x.address());
        // SAFETY: as in `launch`, and the device is idle before anything is dropped.
        Ok(move || unsafe { raw.launch(function, stream, (1, N), (2.0f32, x, y.address(), N)) })
    }
}

fn cudarc_launch(peer: &Cudarc, x: &CudaSlice<f32>, y: &mut CudaSlice<f32>) -> Result<()> {
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (N, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: both buffers have more than `N` elements.
    unsafe {
        peer.stream.launch_builder(&peer.kernel).arg(&2.0f32).arg(x).arg(y).arg(&N).launch(config)
    }?;
    Ok(())
}

pub(crate) fn launch(
    name: &'static str,
    arena: &Arena,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let saxpy = Saxpy::new(arena)?;
    let mut y = Buffer::zeros(&saxpy.stream, LEN)?;
    let mut contest = Contest::new(name, &arena.device, BATCH);
    contest.enter("raw launch", saxpy.raw()?);
    contest.enter("raw launch again (the noise)", saxpy.raw()?);
    contest.enter(OURS, || saxpy.launch(&mut y));
    for peer in cudarc(arena, "saxpy")? {
        let (x, mut y) = (peer.stream.alloc_zeros(LEN)?, peer.stream.alloc_zeros(LEN)?);
        contest.enter(peer.name, move || cudarc_launch(&peer, &x, &mut y));
    }
    Ok(contest.run(criterion))
}

pub(crate) fn allocate_launch_drop(
    name: &'static str,
    arena: &Arena,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let saxpy = Saxpy::new(arena)?;
    let mut contest = Contest::new(name, &arena.device, BATCH);
    contest.enter("raw launch alone", saxpy.raw()?);
    contest.enter(OURS, || saxpy.launch(&mut Buffer::uninit(&saxpy.stream, LEN)?));
    let (saxpy, mut len) = (&saxpy, changing_len());
    contest.enter(CHANGING, move || saxpy.launch(&mut Buffer::uninit(&saxpy.stream, len())?));
    for peer in cudarc(arena, "saxpy")? {
        let (name, x) = (peer.name, peer.stream.alloc_zeros(LEN)?);
        // SAFETY: any bytes are an `f32`.
        let step = move || cudarc_launch(&peer, &x, &mut unsafe { peer.stream.alloc(LEN) }?);
        contest.enter(name, step);
    }
    Ok(contest.run(criterion))
}

pub(crate) fn allocate_drop(
    name: &'static str,
    arena: &Arena,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let (stream, peers) = (arena.device.new_stream()?, cudarc(arena, "saxpy")?);
    // The driver's pool gives its memory back at each synchronisation, unless some is live.
    let _live = peers[0].stream.alloc_zeros::<f32>(LEN)?;
    let mut contest = Contest::new(name, &arena.device, BATCH);
    contest.enter("raw, the driver's pool", || {
        let mut address = 0;
        // SAFETY: the stream is live, and the pointer is valid for a write.
        unsafe {
            sys::cuMemAllocAsync(&mut address, LEN * 4, stream.as_raw())?;
            Ok(sys::cuMemFreeAsync(address, stream.as_raw())?)
        }
    });
    contest.enter(OURS, || Ok(black_box(Buffer::<f32>::uninit(&stream, LEN)).map(drop)?));
    let (stream, mut len) = (&stream, changing_len());
    contest.enter(CHANGING, move || Ok(black_box(Buffer::<f32>::uninit(stream, len())).map(drop)?));
    for peer in &peers {
        // SAFETY: the memory is not used.
        contest.enter(peer.name, || Ok(unsafe { peer.stream.alloc::<f32>(LEN) }.map(drop)?));
    }
    Ok(contest.run(criterion))
}
