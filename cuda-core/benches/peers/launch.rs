//! Measures the host time of launching a kernel, and of allocating and freeing a buffer.

use std::hint::black_box;

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Grid, Kernel, Stream};
use cudarc::driver::{CudaSlice, LaunchConfig, PushKernelArg};

use crate::contest::{Contest, OURS, Row};
use crate::peer::{Cudarc, CudarcModes, RawLaunch};
use crate::setup::{Result, Setup};

/// A stream's queue holds about 1,000 launches. A turn stays well below that, so no launch blocks.
const OPERATIONS_PER_TURN: u32 = 200;
/// The number of elements in each buffer, which makes 1 MiB.
const LEN: usize = 1 << 18;
/// The number of elements that the kernel touches. It is small so that the device keeps up.
const N: u32 = 32;

/// A contestant that never asks for the size that it has just freed, and so misses the pool's fast
/// path for that case.
const CHANGING_SIZES: &str = "cuda-core, changing sizes";

/// Returns a function that cycles through eight buffer lengths.
fn changing_len() -> impl FnMut() -> usize {
    let mut step = 0;
    move || {
        step = (step + 1) % 8;
        LEN - step * LEN / 16
    }
}

/// The stream, kernel and input that this library's contestants share with the raw launches.
struct Saxpy {
    stream: Stream,
    kernel: Kernel<(f32, *const f32, *mut f32, u32)>,
    x: Buffer<f32>,
}

impl Saxpy {
    fn new(setup: &Setup) -> Result<Self> {
        let stream = setup.device.new_stream()?;
        Ok(Self { kernel: setup.module.kernel("saxpy")?, x: Buffer::zeros(&stream, LEN)?, stream })
    }

    fn launch(&self, y: &mut Buffer<f32>) -> Result<()> {
        let grid = Grid::cover(black_box(N as usize), N);
        // SAFETY: both buffers have more than `N` elements.
        Ok(unsafe { self.kernel.launch(&self.stream, grid, (2.0, &self.x, y, N)) }?)
    }

    /// Returns an operation that makes the same launch with a raw driver call.
    fn raw_launcher(&self) -> Result<impl FnMut() -> Result<()>> {
        let raw = RawLaunch::new()?;
        let function = self.kernel.as_raw();
        let stream = self.stream.as_raw();
        let x = self.x.address();
        let y = Buffer::<f32>::zeros(&self.stream, LEN)?;
        // SAFETY: both buffers have more than `N` elements, and each turn ends by synchronizing the
        // device, so no launch is pending when they are dropped.
        Ok(move || unsafe { raw.launch(function, stream, 1, N, (2.0f32, x, y.address(), N)) })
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

/// Launches a small kernel on buffers that already exist.
pub(crate) fn launch(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let saxpy = Saxpy::new(setup)?;
    let mut y = Buffer::zeros(&saxpy.stream, LEN)?;
    let shared = Buffer::<f32>::zeros(&saxpy.stream, LEN)?.into_shared()?;
    let views = (shared.slice(..N as usize)?, shared);
    let mut contest = Contest::new(name, &setup.device, OPERATIONS_PER_TURN);
    contest.add("raw launch", saxpy.raw_launcher()?);
    contest.add("raw launch again (the noise)", saxpy.raw_launcher()?);
    contest.add(OURS, || saxpy.launch(&mut y));
    contest.add("cuda-core, shared views", || {
        let grid = Grid::cover(black_box(N as usize), N);
        // SAFETY: both views have `N` elements, and each thread uses the same one of both.
        Ok(unsafe { saxpy.kernel.launch(&saxpy.stream, grid, (2.0, &views.0, &views.1, N)) }?)
    });
    for peer in CudarcModes::new(setup, "saxpy")?.all() {
        let x = peer.stream.alloc_zeros(LEN)?;
        let mut y = peer.stream.alloc_zeros(LEN)?;
        contest.add(peer.name, move || cudarc_launch(&peer, &x, &mut y));
    }
    Ok(contest.run(criterion))
}

/// Allocates an uninitialized buffer, launches a small kernel that writes to it, and drops it.
pub(crate) fn allocate_launch_drop(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let saxpy = &Saxpy::new(setup)?;
    let mut contest = Contest::new(name, &setup.device, OPERATIONS_PER_TURN);
    contest.add("raw launch alone", saxpy.raw_launcher()?);
    contest.add(OURS, move || saxpy.launch(&mut Buffer::uninit(&saxpy.stream, LEN)?));
    let mut next_len = changing_len();
    contest.add(CHANGING_SIZES, move || {
        let mut y = Buffer::uninit(&saxpy.stream, next_len())?;
        saxpy.launch(&mut y)
    });
    for peer in CudarcModes::new(setup, "saxpy")?.all() {
        let x = peer.stream.alloc_zeros(LEN)?;
        contest.add(peer.name, move || {
            // SAFETY: any bytes are a valid `f32`.
            let mut y = unsafe { peer.stream.alloc(LEN) }?;
            cudarc_launch(&peer, &x, &mut y)
        });
    }
    Ok(contest.run(criterion))
}

/// Allocates an uninitialized buffer, and drops it unused.
pub(crate) fn allocate_drop(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let stream = &setup.device.new_stream()?;
    let peers = CudarcModes::new(setup, "saxpy")?.all();
    // The driver's pool releases its memory at each synchronization, unless some of it is in use.
    let _keeps_pool_warm = peers[0].stream.alloc_zeros::<f32>(LEN)?;
    let mut contest = Contest::new(name, &setup.device, OPERATIONS_PER_TURN);
    contest.add("raw, the driver's pool", move || {
        let mut address = 0;
        // SAFETY: the stream is live, the pointer is valid for a write, and the block is freed
        // once.
        unsafe {
            sys::cuMemAllocAsync(&mut address, LEN * size_of::<f32>(), stream.as_raw())?;
            Ok(sys::cuMemFreeAsync(address, stream.as_raw())?)
        }
    });
    contest.add(OURS, move || Ok(black_box(Buffer::<f32>::uninit(stream, LEN)).map(drop)?));
    let mut next_len = changing_len();
    contest.add(CHANGING_SIZES, move || {
        Ok(black_box(Buffer::<f32>::uninit(stream, next_len())).map(drop)?)
    });
    for peer in &peers {
        // SAFETY: the uninitialized memory is never read.
        contest.add(peer.name, || Ok(unsafe { peer.stream.alloc::<f32>(LEN) }.map(drop)?));
    }
    Ok(contest.run(criterion))
}
