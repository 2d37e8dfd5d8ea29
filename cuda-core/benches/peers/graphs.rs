//! Replaying a step of 100 small kernels, each with three buffers of its own.

use std::ptr;
use std::time::Instant;

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Executable, Graph, Grid, Kernel, Steps, Stream};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaSlice, LaunchConfig, PushKernelArg};

use crate::contest::{Contest, OURS, Row};
use crate::peer::{Cudarc, RawLaunch, cudarc};
use crate::{Arena, Result};

const KERNELS: usize = 100;
/// Threads, and elements in each buffer.
const N: u32 = 32;
/// Steps in a turn.
const BATCH: u32 = 10;

/// The arguments of each kernel in step `number`. None is what it was in the step before.
fn each_launch<B, E>(
    buffers: &mut [[B; 3]],
    number: usize,
    mut launch: impl FnMut(f32, &mut [B; 3]) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    (0..KERNELS)
        .try_for_each(|at| launch((number % 2) as f32, &mut buffers[(at + number) % KERNELS]))
}

struct Model {
    stream: Stream,
    kernel: Kernel<(f32, *const f32, *const f32, *mut f32)>,
    buffers: Vec<[Buffer<f32>; 3]>,
    number: usize,
}

impl Model {
    fn new(arena: &Arena, stream: &Stream) -> Result<Self> {
        let buffer = || Buffer::from_slice(stream, &[1.5; N as usize]);
        let buffers =
            (0..KERNELS).map(|_| Ok([buffer()?, buffer()?, buffer()?])).collect::<Result<_>>()?;
        Ok(Self {
            stream: stream.clone(),
            kernel: arena.module.kernel("blend")?,
            buffers,
            number: 0,
        })
    }

    fn step(&mut self, stream: &Stream) -> cuda_core::Result<()> {
        self.number += 1;
        each_launch(&mut self.buffers, self.number, |a, [x, y, z]| {
            // SAFETY: each buffer has an element for each thread.
            unsafe { self.kernel.launch(stream, Grid::new([1], [N]), (a, &*x, &*y, z)) }
        })
    }

    fn raw_step(&mut self, raw: RawLaunch) -> Result<()> {
        self.number += 1;
        let (function, stream) = (self.kernel.as_raw(), self.stream.as_raw());
        each_launch(&mut self.buffers, self.number, |a, [x, y, z]| {
            // SAFETY: as in `step`, and the device is idle before anything is dropped.
            unsafe {
                raw.launch(function, stream, (1, N), (a, x.address(), y.address(), z.address()))
            }
        })
    }
}

struct CudarcModel {
    peer: Cudarc,
    buffers: Vec<[CudaSlice<f32>; 3]>,
    number: usize,
}

impl CudarcModel {
    fn new(peer: Cudarc) -> Result<Self> {
        let buffer = || peer.stream.clone_htod(&[1.5; N as usize]);
        let buffers =
            (0..KERNELS).map(|_| Ok([buffer()?, buffer()?, buffer()?])).collect::<Result<_>>()?;
        Ok(Self { peer, buffers, number: 0 })
    }

    fn step(&mut self) -> Result<()> {
        self.number += 1;
        let config =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (N, 1, 1), shared_mem_bytes: 0 };
        each_launch(&mut self.buffers, self.number, |a, [x, y, z]| {
            let mut launch = self.peer.stream.launch_builder(&self.peer.kernel);
            // SAFETY: each buffer has an element for each thread.
            Ok(unsafe { launch.arg(&a).arg(&*x).arg(&*y).arg(z).launch(config) }.map(drop)?)
        })
    }

    fn capture(&mut self) -> Result<CudaGraph> {
        self.peer.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        self.step()?;
        // It has no value for no flags, and this one does nothing without allocation nodes.
        let flag = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        Ok(self.peer.stream.end_capture(flag)?.ok_or("no graph")?)
    }
}

fn raw_wait(stream: &Stream) -> Result<()> {
    // SAFETY: the stream is live.
    Ok(unsafe { sys::cuStreamSynchronize(stream.as_raw()) }?)
}

/// Enters `launch`, which is timed until `wait` has returned or, unless `is_until_finished`, alone.
fn enter_replay<'a>(
    contest: &mut Contest<'a>,
    name: &'static str,
    is_until_finished: bool,
    launch: impl Fn() -> Result<()> + 'a,
    wait: impl Fn() -> Result<()> + 'a,
) {
    contest.enter_timed(name, move || {
        let time = || {
            let start = Instant::now();
            let launched = launch().map(|()| start.elapsed())?;
            wait().map(|()| if is_until_finished { start.elapsed() } else { launched })
        };
        (0..BATCH).try_fold(0.0, |sum, _| Ok(sum + time()?.as_secs_f64() * 1e9 / f64::from(BATCH)))
    });
}

pub(crate) fn replay(
    name: &'static str,
    arena: &Arena,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let stream = &arena.device.new_stream()?;
    let mut model = Model::new(arena, stream)?;
    let executable: &Executable = &Graph::capture(stream, |s| model.step(s))?.0.instantiate()?;
    // It cannot capture with tracking on.
    let [.., untracked] = cudarc(arena, "blend")?;
    let mut theirs = CudarcModel::new(untracked)?;
    let (their_graph, peer) = (&theirs.capture()?, &theirs.peer);
    arena.device.synchronize()?;

    let (raw_executable, mut rows) = (executable.as_raw(), Vec::new());
    for (part, is_until_finished) in [("until finished", true), ("host time", false)] {
        let mut contest = Contest::new(format!("{name}, {part}"), &arena.device, BATCH);
        // SAFETY: both handles are live, and each launch is waited for.
        let raw = || Ok(unsafe { sys::cuGraphLaunch(raw_executable, stream.as_raw()) }?);
        enter_replay(&mut contest, "raw", is_until_finished, raw, || raw_wait(stream));
        enter_replay(
            &mut contest,
            OURS,
            is_until_finished,
            || Ok(executable.launch(stream)?),
            || Ok(stream.synchronize()?),
        );
        enter_replay(
            &mut contest,
            peer.name,
            is_until_finished,
            || Ok(their_graph.launch()?),
            || Ok(peer.stream.synchronize()?),
        );
        rows.extend(contest.run(criterion));
    }
    Ok(rows)
}

/// Captures a step with raw calls, updates `executable` from it, and launches that.
fn raw_recapture(model: &mut Model, raw: RawLaunch, executable: sys::CUgraphExec) -> Result<()> {
    let (stream, mut graph) = (model.stream.as_raw(), ptr::null_mut());
    // SAFETY: the handles are live, the pointers are valid for writes, and the model keeps its
    // buffers and its kernel.
    unsafe {
        sys::cuStreamBeginCapture_v2(
            stream,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        )?;
        model.raw_step(raw)?;
        sys::cuStreamEndCapture(stream, &mut graph)?;
        sys::cuGraphExecUpdate_v2(executable, graph, &mut Default::default())?;
        sys::cuGraphLaunch(executable, stream)?;
        Ok(sys::cuGraphDestroy(graph)?)
    }
}

/// Each step is waited for, as when its result decides the next.
pub(crate) fn steps(
    name: &'static str,
    arena: &Arena,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let (stream, raw) = (&arena.device.new_stream()?, RawLaunch::new()?);
    let mut contest = Contest::new(name, &arena.device, BATCH);
    let (mut model, mut steps) = (Model::new(arena, stream)?, Steps::new(&arena.device));
    contest.enter(OURS, move || {
        Ok(steps.run(stream, |s| model.step(s)).and_then(|()| stream.synchronize())?)
    });
    let (mut model, mut steps) = (Model::new(arena, stream)?, Steps::new(&arena.device));
    let scratch = Buffer::<u32>::zeros(stream, 1)?;
    contest.enter("cuda-core, with a foreign call", move || {
        // SAFETY: nothing else uses the element, and the device is idle before it is dropped.
        let fill = || unsafe { sys::cuMemsetD32Async(scratch.address(), 1, 1, stream.as_raw()) };
        steps.run(stream, |s| model.step(s).and_then(|()| fill()))?;
        Ok(stream.synchronize()?)
    });
    let mut model = Model::new(arena, stream)?;
    let executable = Graph::capture(stream, |s| model.step(s))?.0.instantiate()?;
    let raw_executable = executable.as_raw();
    contest.enter("raw capture and update", move || {
        raw_recapture(&mut model, raw, raw_executable).and_then(|()| raw_wait(stream))
    });
    let mut model = Model::new(arena, stream)?;
    contest.enter("raw, eager", move || model.raw_step(raw).and_then(|()| raw_wait(stream)));
    let mut model = Model::new(arena, stream)?;
    contest.enter("cuda-core, eager", move || {
        Ok(model.step(stream).and_then(|()| stream.synchronize())?)
    });
    for peer in cudarc(arena, "blend")? {
        let (name, mut model) = (peer.name, CudarcModel::new(peer)?);
        contest.enter(name, move || {
            model.step().and_then(|()| Ok(model.peer.stream.synchronize()?))
        });
    }
    Ok(contest.run(criterion))
}
