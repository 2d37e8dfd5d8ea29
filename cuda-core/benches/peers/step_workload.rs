//! A step of 100 small kernels, each of which has three buffers of its own, for every contestant.

use std::ptr;
use std::time::{Duration, Instant};

use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Grid, Kernel, Launch, Stream};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaSlice, LaunchConfig, PushKernelArg};

use crate::peer::{Cudarc, RawLaunch};
use crate::setup::{Result, Setup};

const KERNELS_PER_STEP: usize = 100;
pub(crate) const STEPS_PER_TURN: u32 = 10;
/// The number of threads in each launch, and of elements in each buffer.
const N: u32 = 32;

/// The arguments of a step's launches, for any library's type of buffer.
struct Arguments<B> {
    buffers: Vec<[B; 3]>,
    step_number: usize,
    /// If this is set, each kernel reads the result of the one that many places before it.
    chains: Option<usize>,
}

impl<B> Arguments<B> {
    fn new(upload: impl Fn(&[f32; N as usize]) -> Result<B>) -> Result<Self> {
        let values = [1.5; N as usize];
        let mut buffers = Vec::new();
        for _ in 0..KERNELS_PER_STEP {
            buffers.push([upload(&values)?, upload(&values)?, upload(&values)?]);
        }
        Ok(Self { buffers, step_number: 0, chains: None })
    }

    /// Calls `launch` with the index and the arguments of each kernel in the next step. The buffers
    /// rotate, so that every argument of every kernel differs from the step before.
    fn next_step<E>(
        &mut self,
        mut launch: impl FnMut(usize, (f32, &B, &B, &mut B)) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.step_number += 1;
        let number = self.step_number;
        for index in 0..KERNELS_PER_STEP {
            let a = (number % 2) as f32;
            let position = |index: usize| (index + number) % KERNELS_PER_STEP;
            if let Some(earlier) = self.chains.and_then(|chains| index.checked_sub(chains)) {
                let both = self.buffers.get_disjoint_mut([position(earlier), position(index)]);
                let [[_, _, x], [_, y, z]] = both.expect("the two kernels differ");
                launch(index, (a, x, y, z))?;
            } else {
                let [x, y, z] = &mut self.buffers[position(index)];
                launch(index, (a, x, y, z))?;
            }
        }
        Ok(())
    }
}

/// The step with this library's buffers, launched through the library or with raw driver calls.
pub(crate) struct Workload {
    kernel: Kernel<(f32, *const f32, *const f32, *mut f32)>,
    arguments: Arguments<Buffer<f32>>,
}

impl Workload {
    pub(crate) fn new(setup: &Setup, stream: &Stream) -> Result<Self> {
        let arguments = Arguments::new(|values| Ok(Buffer::from_slice(stream, values)?))?;
        Ok(Self { kernel: setup.module.kernel("blend")?, arguments })
    }

    /// Uses the kernel that can be launched programmatically.
    pub(crate) fn starting_early(self, setup: &Setup) -> Result<Self> {
        Ok(Self { kernel: setup.module.kernel("blend_early")?, ..self })
    }

    /// Makes the kernels form `count` chains, whose launches take turns.
    pub(crate) fn in_chains(mut self, count: usize) -> Self {
        self.arguments.chains = Some(count);
        self
    }

    pub(crate) fn step(&mut self, stream: &Stream) -> cuda_core::Result<()> {
        self.step_with(|_| stream, |launch| launch)
    }

    /// Launches each kernel on the stream that `stream_of` gives for its index, and with the
    /// options that `set_options` adds.
    pub(crate) fn step_with<'s>(
        &mut self,
        stream_of: impl Fn(usize) -> &'s Stream,
        set_options: impl Fn(Launch) -> Launch,
    ) -> cuda_core::Result<()> {
        self.arguments.next_step(|index, arguments| {
            let launch = set_options(Launch::new(Grid::new([1], [N])));
            // SAFETY: each buffer has an element for each thread. Only `blend_early` is launched
            // programmatically, and it waits before it touches memory.
            unsafe { self.kernel.launch(stream_of(index), launch, arguments) }
        })
    }

    /// As `step`, but the kernel in the middle is launched as another library would launch it.
    pub(crate) fn step_with_foreign_call(&mut self, stream: &Stream, raw: RawLaunch) -> Result<()> {
        let function = self.kernel.as_raw();
        self.arguments.next_step(|index, (a, x, y, z)| {
            // SAFETY: each buffer has an element for each thread, and both calls keep the buffers
            // alive.
            unsafe {
                if index != KERNELS_PER_STEP / 2 {
                    return Ok(self.kernel.launch(stream, Grid::new([1], [N]), (a, x, y, z))?);
                }
                stream.with_raw((x, y, z), |stream, (x, y, z)| {
                    raw.launch(function, stream, 1, N, (a, x, y, z))
                })?
            }
        })
    }

    pub(crate) fn raw_step(&mut self, stream: &Stream, raw: RawLaunch) -> Result<()> {
        let function = self.kernel.as_raw();
        let stream = stream.as_raw();
        self.arguments.next_step(|_, (a, x, y, z)| {
            let args = (a, x.address(), y.address(), z.address());
            // SAFETY: each buffer has an element for each thread, and each turn ends by
            // synchronizing the device, so no launch is pending when the buffers are dropped.
            unsafe { raw.launch(function, stream, 1, N, args) }
        })
    }

    /// With raw driver calls, captures a step, updates `executable` from it and launches that.
    pub(crate) fn raw_capture_and_update(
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
pub(crate) struct CudarcWorkload {
    pub(crate) peer: Cudarc,
    arguments: Arguments<CudaSlice<f32>>,
}

impl CudarcWorkload {
    pub(crate) fn new(peer: Cudarc) -> Result<Self> {
        let arguments = Arguments::new(|values| Ok(peer.stream.clone_htod(values)?))?;
        Ok(Self { peer, arguments })
    }

    pub(crate) fn step(&mut self) -> Result<()> {
        let config =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (N, 1, 1), shared_mem_bytes: 0 };
        self.arguments.next_step(|_, (a, x, y, z)| {
            let mut launch = self.peer.stream.launch_builder(&self.peer.kernel);
            // SAFETY: each buffer has an element for each thread.
            unsafe { launch.arg(&a).arg(x).arg(y).arg(z).launch(config) }?;
            Ok(())
        })
    }

    pub(crate) fn capture(&mut self) -> Result<CudaGraph> {
        self.peer.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        self.step()?;
        // cudarc requires a flag. This one has no effect on a graph without allocation nodes.
        let flag = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        Ok(self.peer.stream.end_capture(flag)?.ok_or("cudarc captured no graph")?)
    }
}

pub(crate) fn raw_synchronize(stream: &Stream) -> Result<()> {
    // SAFETY: the stream is live.
    Ok(unsafe { sys::cuStreamSynchronize(stream.as_raw()) }?)
}

/// When the clock stops for a step.
#[derive(Clone, Copy)]
pub(crate) enum Timing {
    UntilLaunched,
    UntilFinished,
}

impl Timing {
    /// Takes one turn, in which each `launch` is followed by a `wait`. Returns the nanoseconds per
    /// step.
    pub(crate) fn take_turn(
        self,
        mut launch: impl FnMut() -> Result<()>,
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
