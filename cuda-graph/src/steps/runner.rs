//! [`Steps`], which captures each step and runs it through a cached executable.

use std::fmt;
use std::num::NonZeroUsize;
use std::panic::Location;

use cuda_driver::{Device, Stream, ext};
use cuda_mem::Arena;
use cuda_sys::{Error, Result};

use super::cache::ExecutableCache;
use super::linear::LinearStep;
use super::whole::{StepNotes, WholeStep};
use crate::capture::{self, Captured, Purpose};
use crate::raw::RawGraph;

/// For how many paths executables are kept, unless the user says otherwise.
const DEFAULT_LIMIT: NonZeroUsize = NonZeroUsize::new(8).expect("8 is not 0");

/// Speeds up a repeated step of many small kernels, such as the body of a loop, by running it as a
/// graph.
///
/// Each call of [`run`](Self::run) captures the step anew, which costs far less than launching it,
/// and then updates a cached executable. So scalars, buffers and grids may change from call to
/// call, and the step may take another path through your code.
///
/// `Steps` keeps the modules of its executables loaded, so dropping it may block, as dropping a
/// module does.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::Device;
/// use cuda_graph::Steps;
/// use cuda_mem::Buffer;
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let mut steps = Steps::new(&device);
/// for position in 0..3 {
///     let result = steps.run(&stream, |stream| Buffer::from_slice(stream, &[position]))?;
///     assert_eq!(result.to_vec(&stream)?, [position]);
/// }
/// assert_eq!(steps.statistics().instantiations, 1);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub struct Steps {
    arena: Arena,
    cache: ExecutableCache,
    /// Whether to capture the next step as a linear step, with deferred launches. This is false
    /// after a step that is known not to be linear, because the next step is likely to be the same.
    expects_linear: bool,
    updates: u64,
    instantiations: u64,
}

/// What a [`Steps`] holds, and what it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepsStatistics {
    /// The number of paths for which executables are cached.
    pub kept: usize,
    /// How many steps have updated a cached executable, which is fast.
    pub updates: u64,
    /// How many steps have needed a new executable, which is slower than launching their work
    /// directly.
    pub instantiations: u64,
    /// The bytes of device memory that are held for the buffers that steps allocate.
    pub arena_bytes: usize,
}

impl Steps {
    /// Creates a `Steps` for the streams of `device`, which caches executables for up to 8 paths.
    /// Makes no driver call.
    pub fn new(device: &Device) -> Self {
        Self::with_limit(device, DEFAULT_LIMIT)
    }

    /// Like [`new`](Self::new), but caches executables for up to `limit` paths. A further path
    /// evicts the executable that has gone unused for longest.
    pub fn with_limit(device: &Device, limit: NonZeroUsize) -> Self {
        Self {
            arena: Arena::new(device),
            cache: ExecutableCache::new(limit),
            expects_linear: true,
            updates: 0,
            instantiations: 0,
        }
    }

    /// Calls `step` once under [capture](crate::Graph::capture), and queues its work on `stream`.
    /// Buffers that `step` returns keep their values through later steps.
    ///
    /// None of the work runs before `step` has returned, so `step` cannot wait for any of it.
    /// Inside `step`, a use of memory that would overtake the step's work on that memory is an
    /// error. That applies to the host, and to streams that have not been [forked](Stream::follow)
    /// into the step.
    ///
    /// If `stream` is being captured already, this only calls `step`.
    ///
    /// Does not block, unless starting the capture blocks, or the call releases the last handle to
    /// a resource and dropping that resource blocks.
    ///
    /// # Errors
    ///
    /// The errors of [`Graph::capture`](crate::Graph::capture) and
    /// [`Executable::launch`](crate::Executable::launch). After an error:
    ///
    /// - None of the work runs, unless the driver has failed midway.
    /// - Buffers and vectors that the step has grown get their old length back.
    /// - The memory that the step has added to its arena is given back, as far as the buffers that
    ///   it has kept allow.
    /// - A buffer that the step has allocated has the values from `zeros`, `from_slice`, or a fill
    ///   whose value repeats every 1, 2 or 4 bytes. If the step was going to give it other values,
    ///   using the buffer is an error.
    #[track_caller]
    pub fn run<R>(
        &mut self,
        stream: &Stream,
        step: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<R> {
        self.try_run(stream, step)
    }

    /// Like [`run`](Self::run), for a `step` that returns your own type of error.
    ///
    /// # Errors
    ///
    /// The error of `step`, or else those of `run`, converted to `E`.
    #[track_caller]
    pub fn try_run<R, E: From<Error>>(
        &mut self,
        stream: &Stream,
        step: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<R, E> {
        if stream.is_captured() {
            return step(stream);
        }
        let purpose = if self.expects_linear { Purpose::LinearStep } else { Purpose::Step };
        let (arena, graph, captured, value) = capture::run(stream, &self.arena, purpose, step)?;
        // SAFETY: both come from the same capture, and no other thread has the graph.
        let queue = || unsafe { self.queue(stream, &graph, captured) };
        let has_instantiated =
            ext::kernel::block_if_asked(stream, &"the step", Location::caller(), queue)?;
        arena.keep_growth();
        if has_instantiated {
            self.instantiations += 1;
        } else {
            self.updates += 1;
        }
        Ok(value)
    }

    /// Returns the current statistics. Makes no driver call.
    pub fn statistics(&self) -> StepsStatistics {
        StepsStatistics {
            kept: self.cache.len(),
            updates: self.updates,
            instantiations: self.instantiations,
            arena_bytes: self.arena.held_bytes(),
        }
    }

    /// Queues a captured step on `stream`. Returns whether anything had to be instantiated.
    ///
    /// # Safety
    ///
    /// `captured` must come from the capture of `graph`, and no other thread may use the graph.
    unsafe fn queue(
        &mut self,
        stream: &Stream,
        graph: &RawGraph,
        mut captured: Captured,
    ) -> Result<bool> {
        let device = stream.device();
        let topology_hash = captured.topology_hash();
        let operation_count = captured.operation_count();
        let notes = StepNotes::of(&captured);
        let deferred = captured.take_deferred();
        let uses = captured.into_uses();

        // Only a step whose launches were deferred can run as a linear step. For any other step,
        // all we know is whether an earlier step with the same hash proved not to be linear.
        let mut linear_step = None;
        let is_known_nonlinear = match deferred {
            Some(deferred) => {
                // SAFETY: all of these come from one capture, and `uses` keeps its kernels loaded.
                linear_step = ext::device::enter(device, || unsafe {
                    LinearStep::from_capture(device, graph, deferred, operation_count, &uses)
                })?;
                linear_step.is_none()
            }
            None => self.cache.is_known_nonlinear(topology_hash),
        };
        self.expects_linear = !is_known_nonlinear;

        let launched = if let Some(step) = linear_step {
            let (segments, is_new) = self.cache.segments_for(topology_hash, &step)?;
            // SAFETY: the segments fit the step, and the cache has kept their old modules loaded.
            let launched = unsafe { segments.launch(step, &uses, stream) };
            launched.map(|has_instantiated| is_new || has_instantiated)
        } else {
            // SAFETY: the notes come from the graph's capture, and `uses` outlives `step`.
            let step = unsafe { WholeStep::read(device, graph, notes) }?;
            let (executable, is_new) = self.cache.whole_for(topology_hash, &step)?;
            executable.is_known_nonlinear = is_known_nonlinear;
            // SAFETY: the executable has just been instantiated or updated from this step.
            unsafe { executable.launch(&uses, stream) }.map(|()| is_new)
        };
        self.cache.keep_modules(uses, launched.is_ok());
        launched
    }
}

impl fmt::Debug for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "steps with {} paths and an {:?}", self.cache.len(), self.arena)
    }
}
