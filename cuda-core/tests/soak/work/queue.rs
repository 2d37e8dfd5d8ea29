//! Queues work on a stream, which may be capturing.

use std::panic;
use std::sync::atomic::Ordering::Relaxed;

use cuda_core::{
    Batch, Buffer, Conditional, DeviceSlice, Error, ErrorKind, Pod, Region, Result, Stream,
};

use super::{Branch, FailureCause, Growth, Pitched, Work, build_graph};
use crate::container::Container;
use crate::memory::Memory;
use crate::model::Span;
use crate::resources::TIGHT_LIMIT;
use crate::world::World;

/// The message of the error that [`Work::Fail`] returns.
pub(crate) const INTENDED: &str = "the soak fails here on purpose";

/// The payload of the panic that [`Work::Fail`] raises.
pub(crate) struct IntendedPanic;

/// Everything that queueing work needs, apart from the main stream.
pub(crate) struct Queue<'a> {
    pub(crate) world: &'a World<'a>,
    pub(crate) memory: &'a mut Memory,
    /// The stream that forks run on.
    pub(crate) side_stream: &'a Stream,
}

impl Queue<'_> {
    pub(crate) fn submit_all(&mut self, stream: &Stream, works: &[Work]) -> Result<()> {
        works.iter().try_for_each(|work| self.submit(stream, work))
    }

    pub(crate) fn submit(&mut self, stream: &Stream, work: &Work) -> Result<()> {
        let memory = &mut *self.memory;
        let kernels = self.world.kernels;
        match work {
            Work::Fill { to, pattern } => fill(stream, &mut memory.view_mut(*to)?, pattern),
            Work::Upload { to, data } => {
                memory.view_mut(*to)?.copy_from_slice(stream, &data.generate(to.len))
            }
            Work::Copy { to, from } => {
                let [mut target, source] = memory.views(*to, *from)?;
                target.copy_from(stream, &source)
            }
            Work::Pitched { to, from, extent } => pitched(stream, memory, to, from, *extent),
            Work::Batch { to, from, piece } => {
                let [mut target, source] = memory.views(*to, *from)?;
                let parts = (0..from.len).step_by(*piece).map(|start| {
                    let end = from.len.min(start + piece);
                    (from.len - end, start..end)
                });
                let mut batch = Batch::new();
                batch.copy_parts(&mut target, &source, parts)?;
                batch.queue(stream)
            }
            Work::Launch { to, from: None, params } => {
                kernels.launch(stream, params, &mut memory.view_mut(*to)?, None)
            }
            Work::Launch { to, from: Some(from), params } => {
                let [mut target, source] = memory.views(*to, *from)?;
                kernels.launch(stream, params, &mut target, Some(&source))
            }
            Work::ForeignLaunch { to, params } => {
                kernels.launch_as_another_library(stream, params, &mut memory.view_mut(*to)?)
            }
            Work::ThroughTemporary { to, from, initial, params } => {
                let mut temporary = match initial {
                    Some(data) => Buffer::from_slice(stream, &data.generate(to.len))?,
                    None => Buffer::zeros(stream, to.len)?,
                };
                kernels.launch(stream, params, &mut temporary, Some(&*memory.view(*from)?))?;
                memory.view_mut(*to)?.copy_from(stream, &temporary)
            }
            Work::Grow { added, with } => grow(stream, memory, *added, *with),
            Work::Callback => {
                let calls = memory.callbacks.clone();
                stream.host_callback(move || _ = calls.fetch_add(1, Relaxed))
            }
            Work::Fork(inner) => {
                self.side_stream.follow(stream)?;
                self.submit(self.side_stream, inner)
            }
            Work::Child(inner) => build_graph(self.world, memory, inner)?.0.embed(stream),
            Work::Conditional { branch, value, bodies } => {
                self.conditional(stream, *branch, *value, bodies)
            }
            Work::Fail(cause) => self.fail(stream, *cause),
        }
    }

    fn conditional(
        &mut self,
        stream: &Stream,
        branch: Branch,
        value: u32,
        bodies: &[Vec<Work>],
    ) -> Result<()> {
        let mut condition = Buffer::uninit(stream, 1)?;
        condition.fill(stream, value)?;
        let conditional = match branch {
            Branch::When => Conditional::when(&condition),
            Branch::IfElse => Conditional::if_else(&condition),
            Branch::Switch => Conditional::switch(&condition, bodies.len() as u32),
            Branch::While => Conditional::repeat_while(&condition),
        }?;
        conditional.capture(stream, |stream, body| {
            self.submit_all(stream, &bodies[body as usize])?;
            match branch {
                Branch::While => self.world.kernels.count_down(stream, &mut condition),
                _ => Ok(()),
            }
        })
    }

    /// Fails in the given way. If a call of the library's fails as it should, its error is marked
    /// as [`INTENDED`]. Any other result is returned as it is, and the caller reports it.
    fn fail(&self, stream: &Stream, cause: FailureCause) -> Result<()> {
        let (result, expected) = match cause {
            FailureCause::Error => return Err(Error::new(ErrorKind::Other, INTENDED)),
            // Unlike `panic!`, this prints nothing.
            FailureCause::Panic => panic::resume_unwind(Box::new(IntendedPanic)),
            FailureCause::OutOfMemory => {
                let pool = self.world.resource("tight pool");
                let too_large = Buffer::<u8>::zeros_in(stream, TIGHT_LIMIT + 1, pool);
                (too_large.map(drop), ErrorKind::OutOfMemory)
            }
            FailureCause::Download => {
                (self.memory.slots[0].container.get(stream, 0).map(drop), ErrorKind::Capture)
            }
        };
        match result {
            Err(error) if error.kind() == expected => Err(error.context(INTENDED)),
            other => other,
        }
    }
}

/// Fills `to` through an element type that has the pattern's length.
fn fill(stream: &Stream, to: &mut DeviceSlice<u8>, pattern: &[u8]) -> Result<()> {
    fn with<T: Pod>(stream: &Stream, to: &mut DeviceSlice<u8>, pattern: &[u8]) -> Result<()> {
        to.cast_mut::<T>()?.fill(stream, bytemuck::pod_read_unaligned(pattern))
    }
    match pattern.len() {
        1 => with::<u8>(stream, to, pattern),
        2 => with::<u16>(stream, to, pattern),
        3 => with::<[u8; 3]>(stream, to, pattern),
        4 => with::<u32>(stream, to, pattern),
        8 => with::<u64>(stream, to, pattern),
        _ => with::<[u32; 3]>(stream, to, pattern),
    }
}

fn pitched(
    stream: &Stream,
    memory: &mut Memory,
    to: &Pitched,
    from: &Pitched,
    extent: [usize; 3],
) -> Result<()> {
    let [mut target, source] = memory.views(to.span, from.span)?;
    if extent[2] == 1 && to.origin[2] == 0 && from.origin[2] == 0 {
        let flat = |[x, y, _]: [usize; 3]| [x, y];
        let region = Region::new(flat(extent))
            .source(flat(from.origin), flat(from.shape))
            .target(flat(to.origin), flat(to.shape));
        target.copy_region(stream, &source, region)
    } else {
        let region =
            Region::new(extent).source(from.origin, from.shape).target(to.origin, to.shape);
        target.copy_region(stream, &source, region)
    }
}

fn grow(stream: &Stream, memory: &mut Memory, added: Span, with: Growth) -> Result<()> {
    if let Growth::Copy(from) = with
        && let [Container::Virtual(vector), source] = memory.two_containers(added.id, from.id)
    {
        return vector.extend_from(stream, &*source.slice(from.range())?);
    }
    let len = added.range().end;
    match (memory.container(added.id), with) {
        (Container::Buffer(buffer), Growth::Value(value)) => buffer.resize(stream, len, value),
        (Container::Virtual(vector), Growth::Value(value)) => vector.grow(stream, len, value),
        (Container::Virtual(vector), Growth::Upload(data)) => {
            vector.extend_from_slice(stream, &data.generate(added.len))
        }
        _ => unreachable!("the container cannot grow by {with:?}"),
    }
}
