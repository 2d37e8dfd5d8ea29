//! Containers: every type that owns memory, behind one interface, and the creation of random ones.

use std::ops::{Deref, DerefMut};

use cuda_core::{
    Buffer, DeviceSlice, Error, ErrorKind, OwnedSlice, PinnedBuffer, Registered, Result,
    SharedSlice, Stream, VirtualMemory, VirtualVec,
};

use crate::failure::{Outcome, allow_error};
use crate::journal::Journal;
use crate::random::{MAX_SIZE, MIB, Rng};
use crate::resources::Resource;

pub(crate) enum Container {
    Buffer(Buffer<u8>),
    Plain(OwnedSlice<u8>),
    Pinned(PinnedBuffer<u8>),
    Registered(Registered<u8>),
    Virtual(VirtualVec<u8>),
    Shared(SharedSlice<u8>),
}

impl Deref for Container {
    type Target = DeviceSlice<u8>;

    fn deref(&self) -> &DeviceSlice<u8> {
        match self {
            Self::Buffer(memory) => memory,
            Self::Plain(memory) => memory,
            Self::Pinned(memory) => memory,
            Self::Registered(memory) => memory,
            Self::Virtual(memory) => memory,
            Self::Shared(memory) => memory,
        }
    }
}

impl DerefMut for Container {
    fn deref_mut(&mut self) -> &mut DeviceSlice<u8> {
        match self {
            Self::Buffer(memory) => memory,
            Self::Plain(memory) => memory,
            Self::Pinned(memory) => memory,
            Self::Registered(memory) => memory,
            Self::Virtual(memory) => memory,
            Self::Shared(memory) => memory,
        }
    }
}

/// How large a container may become, and whether its resource is expected to run out.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) max_size: usize,
    /// Whether growing or cloning the container can fail with `OutOfMemory`.
    pub(crate) may_run_out: bool,
}

impl Limits {
    pub(crate) const NONE: Self = Self { max_size: MAX_SIZE, may_run_out: false };

    /// Turns `OutOfMemory` into `None` if the resource may run out, and fails for any other error.
    #[track_caller]
    pub(crate) fn allow_out_of_memory<T>(self, result: Result<T>) -> Outcome<Option<T>> {
        if self.may_run_out {
            allow_error(ErrorKind::OutOfMemory, result)
        } else {
            Ok(Some(result?))
        }
    }
}

/// A new container, and the bytes that it holds.
pub(crate) struct NewContainer {
    pub(crate) container: Container,
    pub(crate) bytes: Vec<u8>,
    pub(crate) limits: Limits,
}

impl NewContainer {
    pub(crate) fn from_buffer(buffer: Buffer<u8>, bytes: Vec<u8>) -> Self {
        Self { container: Container::Buffer(buffer), bytes, limits: Limits::NONE }
    }
}

/// A way to create a container.
#[derive(Clone, Copy, Debug)]
enum Source {
    DefaultResource,
    Resource,
    OwnedSlice,
    PinnedBuffer,
    Registered,
    VirtualVec,
    VirtualVecOnHost,
}

/// Each source, after its weight in the random choice.
const SOURCES: [(u32, Source); 7] = [
    (30, Source::DefaultResource),
    (60, Source::Resource),
    (1, Source::OwnedSlice),
    (2, Source::PinnedBuffer),
    (1, Source::Registered),
    (5, Source::VirtualVec),
    (1, Source::VirtualVecOnHost),
];

/// Makes a random container. Returns `None` if its resource ran out as expected, or if the device
/// lacks that kind of memory.
pub(crate) fn create(
    rng: &mut Rng,
    stream: &Stream,
    resources: &[Resource],
    journal: &Journal,
) -> Outcome<Option<NewContainer>> {
    let source = rng.weighted(&SOURCES, |entry| entry.0).1;
    if let Source::Resource = source {
        let resource = rng.weighted(resources, |resource| resource.weight);
        return from_resource(rng, stream, resource, journal);
    }
    let len = match source {
        // Most vectors get more than 2 MiB, so that they have more than one mapping.
        Source::VirtualVec | Source::VirtualVecOnHost if !rng.one_in(3) => {
            2 * MIB + rng.size(8 * MIB)
        }
        _ => rng.size(MAX_SIZE),
    };
    journal.note(format!("  {len} bytes: {source:?}"));
    let device = stream.device();
    let bytes = rng.data().generate(len);
    let container = match source {
        Source::DefaultResource | Source::Resource => {
            Container::Buffer(Buffer::from_slice(stream, &bytes)?)
        }
        Source::OwnedSlice => {
            let mut memory = OwnedSlice::uninit(device, len)?;
            memory.copy_from_slice(stream, &bytes)?;
            Container::Plain(memory)
        }
        Source::PinnedBuffer => Container::Pinned(PinnedBuffer::from_slice(device, &bytes)?),
        Source::Registered => {
            let registered = Registered::new(device, bytes.clone()).map_err(Error::from);
            let Some(memory) = allow_error(ErrorKind::Unsupported, registered)? else {
                return Ok(None);
            };
            Container::Registered(memory)
        }
        Source::VirtualVec | Source::VirtualVecOnHost => {
            let memory = match source {
                Source::VirtualVec => VirtualMemory::new(device),
                _ => VirtualMemory::on_host(device, None),
            };
            let Some(memory) = allow_error(ErrorKind::Unsupported, memory)? else {
                return Ok(None);
            };
            // A vector that reserves one byte soon outgrows its reservation, and may have to move.
            let mut vector = VirtualVec::new_in(rng.pick(&[1, MAX_SIZE]), &memory)?;
            let (first, second) = bytes.split_at(len.min(2 * MIB - rng.size(MIB)));
            vector.extend_from_slice(stream, first)?;
            vector.extend_from_slice(stream, second)?;
            Container::Virtual(vector)
        }
    };
    Ok(Some(NewContainer { container, bytes, limits: Limits::NONE }))
}

/// Makes a buffer from `resource`. Returns `None` if the resource ran out as expected.
fn from_resource(
    rng: &mut Rng,
    stream: &Stream,
    resource: &Resource,
    journal: &Journal,
) -> Outcome<Option<NewContainer>> {
    let limits = Limits { max_size: resource.max_size, may_run_out: resource.may_run_out };
    let len = if limits.may_run_out && rng.one_in(4) {
        rng.in_range(1..=limits.max_size / 2)
    } else {
        rng.size(limits.max_size)
    };
    journal.note(format!("  {len} bytes: {}", resource.name));
    let resource = resource.resource.clone();
    let is_zeroed = rng.one_in(3);
    let bytes = if is_zeroed { vec![0; len] } else { rng.data().generate(len) };
    let buffer = if is_zeroed {
        Buffer::zeros_in(stream, len, resource)
    } else {
        Buffer::from_slice_in(stream, &bytes, resource)
    };
    let Some(buffer) = limits.allow_out_of_memory(buffer)? else {
        journal.count("allocation that ran out of memory");
        return Ok(None);
    };
    Ok(Some(NewContainer { container: Container::Buffer(buffer), bytes, limits }))
}
