//! Running a step as a graph, however it changes from call to call.

use std::fmt;
use std::num::NonZeroUsize;

use cuda_driver::{Device, Stream, ext};
use cuda_mem::Arena;
use cuda_sys::{ErrorKind, Result};

use super::linear::{Chain, Line};
use crate::capture::{self, Captured, Note, Purpose};
use crate::raw::{Detail, Instance, RawGraph, Refusal, Settings};
use crate::uses::Uses;

const USUAL_LIMIT: NonZeroUsize = NonZeroUsize::new(8).expect("it is not 0");

/// Runs steps of many small kernels as graphs.
///
/// Each call captures the step anew, which costs far less than launching it, and updates an
/// executable that it has kept. So it stays right when scalars, buffers and grids change, and when
/// the step takes another path. It keeps its executables' modules loaded, so dropping it may block
/// as dropping a module does.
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
    /// False after a step that is known to be no [`Line`], since the next is likely to be the same.
    expects_line: bool,
    updates: u64,
    instantiations: u64,
}

/// It is never launched again without an update, so it needs none of its memory.
struct Kept {
    form: Form,
    shape: u64,
    /// The driver compares their kernels with the new ones.
    modules: Uses,
}

enum Form {
    Chain(Chain),
    Whole(Whole),
}

/// One executable for all of a step.
struct Whole {
    instance: Instance,
    /// Those of its nodes, and then of the nodes in its conditionals' bodies.
    settings: Vec<Settings>,
    /// Whether steps of its shape are known to be no lines.
    is_no_line: bool,
}

/// What a [`Steps`] holds, and what it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepsStatistics {
    /// For how many paths it keeps executables.
    pub kept: usize,
    /// How many steps have updated one, which is fast.
    pub updates: u64,
    /// How many steps have needed a new one, which is slower than launching them would be.
    pub instantiations: u64,
    /// The device memory that it has for the buffers that steps allocate.
    pub arena_bytes: usize,
}

impl Steps {
    /// For the streams of `device`. It keeps executables for up to 8 paths. Makes no driver call.
    pub fn new(device: &Device) -> Self {
        Self::with_limit(device, USUAL_LIMIT)
    }

    /// As [`new`](Self::new), with executables for up to `limit` of the paths that steps take.
    /// The one that has gone unused for longest makes room.
    pub fn with_limit(device: &Device, limit: NonZeroUsize) -> Self {
        Self {
            arena: Arena::new(device),
            limit,
            kept: Vec::new(),
            expects_line: true,
            updates: 0,
            instantiations: 0,
        }
    }

    /// Calls `step` once, under [capture](crate::Graph::capture), and queues its work on `stream`.
    /// Does not block, unless starting the capture does, or it lets go of the last handle to
    /// something whose drop does. Buffers that it returns keep their values through later steps.
    ///
    /// None of the work runs before `step` has returned, so `step` cannot wait for any of it, and a
    /// use of the same memory by the host or by a stream that it has not [forked](Stream::follow)
    /// is refused where the order matters. If `stream` is being captured already, `step` is just
    /// called.
    ///
    /// # Errors
    ///
    /// As `Graph::capture` and [`Executable::launch`](crate::Executable::launch). Then none of the
    /// work runs, unless it is the driver that fails midway. Buffers and vectors that the step has
    /// grown get their old length back. A buffer that it has made has the values that it was made
    /// with, and if the step was to compute others, using it is an error.
    pub fn run<R>(
        &mut self,
        stream: &Stream,
        step: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<R> {
        if stream.is_captured() {
            return step(stream);
        }
        let purpose = if self.expects_line { Purpose::LinearStep } else { Purpose::Step };
        let (graph, captured, value) = capture::run(stream, &self.arena, purpose, step)?;
        // SAFETY: the graph is from that capture, and ours alone.
        let is_new = unsafe { self.queue(stream, &graph, captured) }?;
        *(if is_new { &mut self.instantiations } else { &mut self.updates }) += 1;
        Ok(value)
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

    /// Says whether it had to instantiate.
    ///
    /// # Safety
    ///
    /// `captured` must be from the capture of `graph`, which no other thread uses.
    unsafe fn queue(
        &mut self,
        stream: &Stream,
        graph: &RawGraph,
        mut captured: Captured,
    ) -> Result<bool> {
        let (device, shape, count) =
            (stream.device(), captured.topology_hash(), captured.operation_count());
        let mut has_priorities = false;
        let mut detail = Detail::ClustersOnly;
        let mut bodies = Vec::new();
        for note in captured.notes() {
            match note {
                Note::Options(options) => {
                    has_priorities |= options.priority.is_some();
                    detail = Detail::All;
                }
                Note::Conditional(own) => bodies.extend(own.graphs.iter().map(|body| body.get())),
            }
        }
        let (deferred, mut uses) = (captured.take_deferred(), captured.into_uses());
        let is_known = |kept: &Kept| {
            kept.shape == shape && matches!(kept.form, Form::Whole(Whole { is_no_line: true, .. }))
        };
        let is_no_line = deferred.is_some() || self.kept.iter().any(is_known);
        // A copy between devices names its contexts, which its node does not tell.
        let is_local = || uses.check(device, false).is_ok();
        // SAFETY: the caller vouches for the graph, and `uses` has all that it uses.
        let take = |deferred| unsafe { Line::take(device, graph, deferred, count, is_local) };
        let line =
            deferred.map_or(Ok(None), |deferred| ext::device::enter(device, || take(deferred)))?;
        self.expects_line = line.is_some() || !is_no_line;

        let mut is_new;
        let launched = if let Some(line) = line {
            let fits =
                |kept: &mut Kept| Ok(matches!(&kept.form, Form::Chain(chain) if chain.fits(&line)));
            is_new = self.bring_forward(shape, fits, || Ok(Form::Chain(Chain::new(&line))))?;
            let Form::Chain(chain) = &mut self.kept[0].form else { unreachable!("it fits") };
            // SAFETY: the uses are the capture's, and the old modules are kept.
            unsafe { chain.launch(line, &uses, stream) }.map(|has_made| is_new |= has_made)
        } else {
            let mut settings = Vec::new();
            for each in [graph.get()].into_iter().chain(bodies) {
                // SAFETY: the caller vouches for the graph, which owns its bodies.
                settings.extend(ext::device::enter(device, || unsafe {
                    Settings::of_graph(each, detail)
                })?);
            }
            // SAFETY: the graph is complete, and `uses` has all that it uses.
            let update = |kept: &mut Kept| unsafe { kept.update(graph, &settings, has_priorities) };
            let make = || {
                // SAFETY: as above.
                let instance = unsafe { Instance::new(device, graph.get(), has_priorities) }?;
                Ok(Form::Whole(Whole { instance, settings: settings.clone(), is_no_line }))
            };
            is_new = self.bring_forward(shape, update, make)?;
            let Form::Whole(whole) = &mut self.kept[0].form else { unreachable!("it is whole") };
            whole.is_no_line = is_no_line;
            // SAFETY: `replay` orders the stream for all that it uses.
            uses.replay(stream, || unsafe { whole.instance.launch(stream) })
        };
        uses.keep_modules();
        // After a failure, some of its nodes may still have the old kernels.
        let modules = &mut self.kept[0].modules;
        *modules = if launched.is_ok() { uses } else { Uses::union([&*modules, &uses]) };
        launched.map(|()| is_new)
    }

    /// Puts first the latest of this shape that `serves`, or else a new one. Says whether it is
    /// new.
    fn bring_forward(
        &mut self,
        shape: u64,
        mut serves: impl FnMut(&mut Kept) -> Result<bool>,
        make: impl FnOnce() -> Result<Form>,
    ) -> Result<bool> {
        // One that would have to go is tried too, since other kernels may be all that differs.
        let doomed = self.limit.get() - 1;
        for (at, kept) in self.kept.iter_mut().enumerate() {
            if (kept.shape == shape || at == doomed) && serves(kept)? {
                kept.shape = shape;
                self.kept[..=at].rotate_right(1);
                return Ok(false);
            }
        }
        let form = make()?;
        self.kept.truncate(doomed);
        self.kept.insert(0, Kept { form, shape, modules: Uses::default() });
        Ok(true)
    }
}

impl Kept {
    /// Says whether it now does what `graph` does.
    ///
    /// # Safety
    ///
    /// As [`Instance::update`].
    unsafe fn update(
        &mut self,
        graph: &RawGraph,
        settings: &[Settings],
        has_priorities: bool,
    ) -> Result<bool> {
        let instance = match &mut self.form {
            Form::Whole(whole) if whole.settings == settings => &mut whole.instance,
            _ => return Ok(false),
        };
        // SAFETY: as the caller promises.
        match unsafe { instance.update(graph.get(), has_priorities) } {
            Ok(()) => Ok(true),
            Err(Refusal(error, _)) if error.kind() == ErrorKind::GraphMismatch => Ok(false),
            Err(Refusal(error, _)) => Err(error),
        }
    }
}

impl fmt::Debug for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "steps with {} paths and an {:?}", self.kept.len(), self.arena)
    }
}
