//! Measures graphs on a step of 100 small kernels, each of which has three buffers of its own.

use std::ptr;
use std::time::{Duration, Instant};

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Graph, Grid, Kernel, Steps, Stream};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaSlice, LaunchConfig, PushKernelArg};

use crate::contest::{Contest, OURS, Row};
use crate::peer::{Cudarc, CudarcModes, RawLaunch};
use crate::setup::{Result, Setup};

const KERNELS_PER_STEP: usize = 100;
const STEPS_PER_TURN: u32 = 10;
/// The number of threads in each launch, and of elements in each buffer.
const N: u32 = 32;

/// The arguments of a step's launches, for any library's type of buffer.
struct Arguments<B> {
    buffers: Vec<[B; 3]>,
    step_number: usize,
}

impl<B> Arguments<B> {
    fn new(upload: impl Fn(&[f32; N as usize]) -> Result<B>) -> Result<Self> {
        let values = [1.5; N as usize];
        let mut buffers = Vec::new();
        for _ in 0..KERNELS_PER_STEP {
            buffers.push([upload(&values)?, upload(&values)?, upload(&values)?]);
        }
        Ok(Self { buffers, step_number: 0 })
    }

    /// Calls `launch` with the scalar and the buffers of each kernel in the next step. The buffers
    /// rotate, so that every argument of every kernel differs from the step before.
    fn next_step<E>(
        &mut self,
        mut launch: impl FnMut(f32, &mut [B; 3]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.step_number += 1;
        let number = self.step_number;
        for index in 0..KERNELS_PER_STEP {
            launch((number % 2) as f32, &mut self.buffers[(index + number) % KERNELS_PER_STEP])?;
        }
        Ok(())
    }
}

/// The step with this library's buffers, launched through the library or with raw driver calls.
struct Workload {
    kernel: Kernel<(f32, *const f32, *const f32, *mut f32)>,
    arguments: Arguments<Buffer<f32>>,
}

impl Workload {
    fn new(setup: &Setup, stream: &Stream) -> Result<Self> {
        let arguments = Arguments::new(|values| Ok(Buffer::from_slice(stream, values)?))?;
        Ok(Self { kernel: setup.module.kernel("blend")?, arguments })
    }

    fn step(&mut self, stream: &Stream) -> cuda_core::Result<()> {
        self.arguments.next_step(|a, [x, y, z]| {
            // SAFETY: each buffer has an element for each thread.
            unsafe { self.kernel.launch(stream, Grid::new([1], [N]), (a, &*x, &*y, z)) }
        })
    }

    fn raw_step(&mut self, stream: &Stream, raw: RawLaunch) -> Result<()> {
        let function = self.kernel.as_raw();
        let stream = stream.as_raw();
        self.arguments.next_step(|a, [x, y, z]| {
            let args = (a, x.address(), y.address(), z.address());
            // SAFETY: each buffer has an element for each thread, and each turn ends by
            // synchronizing the device, so no launch is pending when the buffers are dropped.
            unsafe { raw.launch(function, stream, 1, N, args) }
        })
    }

    /// With raw driver calls, captures a step, updates `executable` from it and launches that.
    fn raw_capture_and_update(
        &mut self,
        stream: &Stream,
        raw: RawLaunch,
        executable: sys::CUgraphExec,
    ) -> Result<()> {
        let raw_stream = stream.as_raw();
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let mut graph = ptr::null_mut();
        // SAFETY: the handles are live, the pointers are valid for writes, and `self` keeps the
        // buffers and the kernel alive.
        unsafe {
            sys::cuStreamBeginCapture_v2(raw_stream, mode)?;
            self.raw_step(stream, raw)?;
            sys::cuStreamEndCapture(raw_stream, &mut graph)?;
            sys::cuGraphExecUpdate_v2(executable, graph, &mut Default::default())?;
            sys::cuGraphLaunch(executable, raw_stream)?;
            Ok(sys::cuGraphDestroy(graph)?)
        }
    }
}

/// The same step with cudarc's buffers and launches.
struct CudarcWorkload {
    peer: Cudarc,
    arguments: Arguments<CudaSlice<f32>>,
}

impl CudarcWorkload {
    fn new(peer: Cudarc) -> Result<Self> {
        let arguments = Arguments::new(|values| Ok(peer.stream.clone_htod(values)?))?;
        Ok(Self { peer, arguments })
    }

    fn step(&mut self) -> Result<()> {
        let config =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (N, 1, 1), shared_mem_bytes: 0 };
        self.arguments.next_step(|a, [x, y, z]| {
            let mut launch = self.peer.stream.launch_builder(&self.peer.kernel);
            // SAFETY: each buffer has an element for each thread.
            unsafe { launch.arg(&a).arg(&*x).arg(&*y).arg(z).launch(config) }?;
            Ok(())
        })
    }

    fn capture(&mut self) -> Result<CudaGraph> {
        self.peer.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        self.step()?;
        // cudarc requires a flag. This one has no effect on a graph without allocation nodes.
        let flag = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        Ok(self.peer.stream.end_capture(flag)?.ok_or("cudarc captured no graph")?)
    }
}

fn raw_synchronize(stream: &Stream) -> Result<()> {
    // SAFETY: the stream is live.
    Ok(unsafe { sys::cuStreamSynchronize(stream.as_raw()) }?)
}

/// When the clock stops for a graph's replay.
#[derive(Clone, Copy)]
enum Timing {
    UntilLaunched,
    UntilFinished,
}

impl Timing {
    /// Takes one turn, in which each `launch` is followed by a `wait`. Returns the nanoseconds per
    /// replay.
    fn take_turn(
        self,
        launch: impl Fn() -> Result<()>,
        wait: impl Fn() -> Result<()>,
    ) -> Result<f64> {
        let mut total = Duration::ZERO;
        for _ in 0..STEPS_PER_TURN {
            let start = Instant::now();
            launch()?;
            let launch_time = start.elapsed();
            wait()?;
            total += match self {
                Self::UntilLaunched => launch_time,
                Self::UntilFinished => start.elapsed(),
            };
        }
        Ok(total.as_secs_f64() * 1e9 / f64::from(STEPS_PER_TURN))
    }
}

/// Times the replay of a step that was captured once.
pub(crate) fn replay(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let stream = &setup.device.new_stream()?;
    let mut workload = Workload::new(setup, stream)?;
    let executable = Graph::capture(stream, |stream| workload.step(stream))?.0.instantiate()?;
    // cudarc cannot capture while its tracking is on.
    let mut cudarc = CudarcWorkload::new(CudarcModes::new(setup, "blend")?.tracking_off)?;
    let cudarc_graph = cudarc.capture()?;
    setup.device.synchronize()?;

    let raw_executable = executable.as_raw();
    let mut rows = Vec::new();
    for (label, timing) in
        [("until finished", Timing::UntilFinished), ("host time", Timing::UntilLaunched)]
    {
        let mut contest = Contest::new(format!("{name}, {label}"), &setup.device, STEPS_PER_TURN);
        contest.add_self_timed("raw", || {
            // SAFETY: both handles are live, and each launch is waited for.
            let launch = || Ok(unsafe { sys::cuGraphLaunch(raw_executable, stream.as_raw()) }?);
            timing.take_turn(launch, || raw_synchronize(stream))
        });
        contest.add_self_timed(OURS, || {
            timing.take_turn(|| Ok(executable.launch(stream)?), || Ok(stream.synchronize()?))
        });
        contest.add_self_timed(cudarc.peer.name, || {
            let wait = || Ok(cudarc.peer.stream.synchronize()?);
            timing.take_turn(|| Ok(cudarc_graph.launch()?), wait)
        });
        rows.extend(contest.run(criterion));
    }
    Ok(rows)
}

/// Times steps whose arguments all change each time. The host waits for each step, as it must when
/// one step's result decides the next.
pub(crate) fn steps(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let stream = &setup.device.new_stream()?;
    let raw = RawLaunch::new()?;
    let mut contest = Contest::new(name, &setup.device, STEPS_PER_TURN);

    let mut workload = Workload::new(setup, stream)?;
    let mut steps = Steps::new(&setup.device);
    contest.add(OURS, move || {
        steps.run(stream, |stream| workload.step(stream))?;
        Ok(stream.synchronize()?)
    });

    // A raw driver call in the step forces the library to capture the whole step.
    let mut workload = Workload::new(setup, stream)?;
    let mut steps = Steps::new(&setup.device);
    let scratch = Buffer::<u32>::zeros(stream, 1)?;
    contest.add("cuda-core, with a foreign call", move || {
        steps.run(stream, |capturing| {
            workload.step(capturing)?;
            // SAFETY: nothing else uses the element, and the device is idle before it is dropped.
            unsafe { sys::cuMemsetD32Async(scratch.address(), 1, 1, stream.as_raw()) }
        })?;
        Ok(stream.synchronize()?)
    });

    let mut workload = Workload::new(setup, stream)?;
    let executable = Graph::capture(stream, |stream| workload.step(stream))?.0.instantiate()?;
    let raw_executable = executable.as_raw();
    contest.add("raw capture and update", move || {
        workload.raw_capture_and_update(stream, raw, raw_executable)?;
        raw_synchronize(stream)
    });

    let mut workload = Workload::new(setup, stream)?;
    contest.add("raw, eager", move || {
        workload.raw_step(stream, raw)?;
        raw_synchronize(stream)
    });

    let mut workload = Workload::new(setup, stream)?;
    contest.add("cuda-core, eager", move || {
        workload.step(stream)?;
        Ok(stream.synchronize()?)
    });

    for peer in CudarcModes::new(setup, "blend")?.all() {
        let mut workload = CudarcWorkload::new(peer)?;
        contest.add(workload.peer.name, move || {
            workload.step()?;
            Ok(workload.peer.stream.synchronize()?)
        });
    }
    Ok(contest.run(criterion))
}
