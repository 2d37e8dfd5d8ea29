//! Running a step as a graph, however it changes from call to call.

use std::fmt;
use std::num::NonZeroUsize;

use cuda_driver::ext::{LaunchOptions, RawGraph, Uses};
use cuda_driver::{Device, Stream};

use crate::instance::{Instance, Refusal};
use crate::{Arena, ErrorKind, Result};

const USUAL_LIMIT: NonZeroUsize = NonZeroUsize::new(8).expect("it is not 0");

/// Runs steps of many small kernels as graphs, with no change to their code.
///
/// Each call captures the step anew, which costs far less than launching it, and updates an
/// executable that it has kept. So it stays right when scalars, buffers and grids change, and when
/// the step takes another path.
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
    limit: NonZeroUsize,
    /// The latest first.
    kept: Vec<Kept>,
    updates: u64,
    instantiations: u64,
}

/// It is never launched again without an update, so it needs none of its memory.
struct Kept {
    instance: Instance,
    shape: u64,
    /// The driver compares their kernels with the new ones.
    modules: Uses,
}

/// What a [`Steps`] holds, and what it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepsStatistics {
    /// How many executables it keeps.
    pub kept: usize,
    /// How many steps have updated one, which is fast.
    pub updates: u64,
    /// How many steps have needed a new one, which is slower than launching them would be.
    pub instantiations: u64,
    /// The device memory that it has for the buffers that steps allocate.
    pub arena_bytes: usize,
}

impl Steps {
    /// For the streams of `device`. It keeps up to 8 executables. Makes no driver call.
    pub fn new(device: &Device) -> Self {
        Self::with_limit(device, USUAL_LIMIT)
    }

    /// As [`new`](Self::new), with up to `limit` executables: one for each path that steps take.
    /// The one that has gone unused for longest makes room.
    pub fn with_limit(device: &Device, limit: NonZeroUsize) -> Self {
        Self { arena: Arena::new(device), limit, kept: Vec::new(), updates: 0, instantiations: 0 }
    }

    /// Calls `step` once, under [capture](crate::Graph::capture), and queues its work on `stream`
    /// as one graph. Does not block. Buffers that it returns keep their values through later steps.
    ///
    /// None of the work runs before `step` has returned, so `step` cannot wait for any of it. If
    /// `stream` is being captured already, `step` is just called.
    ///
    /// # Errors
    ///
    /// As `Graph::capture` and [`Executable::launch`](crate::Executable::launch). Then none of the
    /// work runs.
    pub fn run<R>(
        &mut self,
        stream: &Stream,
        step: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<R> {
        if stream.is_captured() {
            return step(stream);
        }
        let (graph, captured, value) = cuda_mem::capture(stream, &self.arena, false, step)?;
        let mut options = captured.notes().filter_map(|note| note.downcast_ref::<LaunchOptions>());
        let has_priorities = options.any(|options| options.priority.is_some());
        drop(options);
        let (shape, mut uses) = (captured.shape(), captured.into_uses());

        // SAFETY: the graph is ours alone, and `uses` has all that it uses.
        let kept = unsafe { self.executable(stream.device(), &graph, shape, has_priorities) }?;
        // SAFETY: as above, and `replay` orders the stream for that.
        let launched = uses.replay(stream, || unsafe { kept.instance.launch(stream) });
        uses.keep_modules();
        kept.modules = uses;
        launched.map(|()| value)
    }

    /// Its figures. Makes no driver call.
    pub fn statistics(&self) -> StepsStatistics {
        let Self { updates, instantiations, .. } = *self;
        StepsStatistics {
            kept: self.kept.len(),
            updates,
            instantiations,
            arena_bytes: self.arena.held_bytes(),
        }
    }

    /// An executable that does what `graph` does.
    ///
    /// # Safety
    ///
    /// As [`Instance::new`].
    unsafe fn executable(
        &mut self,
        device: &Device,
        graph: &RawGraph,
        shape: u64,
        has_priorities: bool,
    ) -> Result<&mut Kept> {
        // One that would have to go is tried too, since other kernels may be all that differs.
        let doomed = self.limit.get() - 1;
        for at in 0..self.kept.len() {
            if self.kept[at].shape != shape && at != doomed {
                continue;
            }
            // SAFETY: the caller vouches for the graph.
            match unsafe { self.kept[at].instance.update(graph.get(), has_priorities) } {
                Err(Refusal(error, _)) if error.kind() == ErrorKind::GraphMismatch => {}
                Err(Refusal(error, _)) => return Err(error),
                Ok(()) => {
                    self.updates += 1;
                    self.kept[..=at].rotate_right(1);
                    self.kept[0].shape = shape;
                    return Ok(&mut self.kept[0]);
                }
            }
        }
        // SAFETY: as above.
        let instance = unsafe { Instance::new(device, graph.get(), has_priorities) }?;
        self.instantiations += 1;
        self.kept.truncate(doomed);
        self.kept.insert(0, Kept { instance, shape, modules: Uses::default() });
        Ok(&mut self.kept[0])
    }
}

impl fmt::Debug for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "steps with {} executables and an {:?}", self.kept.len(), self.arena)
    }
}
