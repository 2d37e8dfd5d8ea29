//! Every type that owns memory, behind one interface.

use std::ops::{Deref, DerefMut};

use cuda_core::{
    Buffer, DeviceSlice, Error, ErrorKind, OwnedSlice, PinnedBuffer, Registered, Result, Stream,
    VirtualMemory, VirtualVec,
};

use crate::dice::{Dice, MAX_SIZE, MIB};
use crate::failure::{Outcome, allow_error};
use crate::journal::Journal;
use crate::resources::Resource;

pub(crate) enum Container {
    Buffer(Buffer<u8>),
    Plain(OwnedSlice<u8>),
    Pinned(PinnedBuffer<u8>),
    Registered(Registered<u8>),
    Virtual(VirtualVec<u8>),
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
        }
    }
}

/// What the soak may ask of a container.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) max_size: usize,
    /// Whether growing or cloning it can fail with `OutOfMemory`.
    pub(crate) may_run_out: bool,
}

impl Limits {
    pub(crate) const NONE: Self = Self { max_size: MAX_SIZE, may_run_out: false };

    /// Turns `OutOfMemory` into `None` where that is to be expected.
    #[track_caller]
    pub(crate) fn allow<T>(self, result: Result<T>) -> Outcome<Option<T>> {
        if self.may_run_out {
            allow_error(ErrorKind::OutOfMemory, result)
        } else {
            Ok(Some(result?))
        }
    }
}

/// A new container, and the bytes that it holds.
pub(crate) struct Filled {
    pub(crate) container: Container,
    pub(crate) bytes: Vec<u8>,
    pub(crate) limits: Limits,
}

impl Filled {
    pub(crate) fn from_buffer(buffer: Buffer<u8>, bytes: Vec<u8>) -> Self {
        Self { container: Container::Buffer(buffer), bytes, limits: Limits::NONE }
    }
}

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
    dice: &mut Dice,
    stream: &Stream,
    resources: &[Resource],
    journal: &Journal,
) -> Outcome<Option<Filled>> {
    let source = dice.weighted(&SOURCES, |entry| entry.0).1;
    if let Source::Resource = source {
        let resource = dice.weighted(resources, |resource| resource.weight);
        return from_resource(dice, stream, resource, journal);
    }
    let len = match source {
        // Most vectors are to have more than one mapping.
        Source::VirtualVec | Source::VirtualVecOnHost if !dice.one_in(3) => {
            2 * MIB + dice.size(8 * MIB)
        }
        _ => dice.size(MAX_SIZE),
    };
    journal.note(format!("  {len} bytes: {source:?}"));
    let device = stream.device();
    let bytes = dice.noise().bytes(len);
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
            // The small reservation is soon outgrown.
            let mut vector = VirtualVec::new_in(dice.pick(&[1, MAX_SIZE]), &memory)?;
            let (first, second) = bytes.split_at(len.min(2 * MIB - dice.size(MIB)));
            vector.extend_from_slice(stream, first)?;
            vector.extend_from_slice(stream, second)?;
            Container::Virtual(vector)
        }
    };
    Ok(Some(Filled { container, bytes, limits: Limits::NONE }))
}

fn from_resource(
    dice: &mut Dice,
    stream: &Stream,
    resource: &Resource,
    journal: &Journal,
) -> Outcome<Option<Filled>> {
    let limits = Limits { max_size: resource.max_size, may_run_out: resource.may_run_out };
    let len = if limits.may_run_out && dice.one_in(4) {
        dice.within(1..=limits.max_size / 2)
    } else {
        dice.size(limits.max_size)
    };
    journal.note(format!("  {len} bytes: {}", resource.name));
    let resource = resource.resource.clone();
    let is_zeroed = dice.one_in(3);
    let bytes = if is_zeroed { vec![0; len] } else { dice.noise().bytes(len) };
    let buffer = if is_zeroed {
        Buffer::zeros_in(stream, len, resource)
    } else {
        Buffer::from_slice_in(stream, &bytes, resource)
    };
    let Some(buffer) = limits.allow(buffer)? else {
        journal.count("allocation that ran out of memory");
        return Ok(None);
    };
    Ok(Some(Filled { container: Container::Buffer(buffer), bytes, limits }))
}
