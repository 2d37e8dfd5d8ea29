//! A descriptor's bytes, which are little-endian words of 64 bits:
//!
//! | words | what |
//! |---|---|
//! | 1 | `MAGIC`, whose last byte is the format's version |
//! | 1 | the process that made it |
//! | 1 | `EVENT`, `POOL` or `PIECES` |
//! | 8 | for an event: the driver's handle, and that is all |
//! | 5 | the size in bytes, the offset, the host's node or `NO_NODE`, and the device's UUID |
//! | 9 | for a pool: the allocation's serial number, and the driver's data |
//! | 1 + n | for pieces: how many, and the size of each |

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::{iter, process};

use cuda_driver::Result;
use cuda_driver::ext::base::invalid;

const MAGIC: u64 = u64::from_le_bytes(*b"cudashr\x01");
const EVENT: u64 = 0;
const POOL: u64 = 1;
const PIECES: u64 = 2;
const NO_NODE: u64 = u64::MAX;

pub(super) struct Contents {
    pub(super) process: u64,
    pub(super) subject: Subject,
}

pub(super) enum Subject {
    Event([u64; 8]),
    Memory(Extent, Source),
}

/// The shared part of what the driver opens.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) home: Home,
    pub(super) offset: u64,
    pub(super) bytes: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Home {
    Device([u8; 16]),
    /// A pool's memory is opened without its node, and has 0 here.
    Host(u16),
}

pub(super) enum Source {
    Pool { serial: u64, data: [u64; 8] },
    Pieces(Vec<u64>),
}

/// Random, since processes in two containers can have one id.
pub(super) fn this_process() -> u64 {
    static TOKEN: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(process::id()));
    *TOKEN
}

impl Contents {
    /// How many files go with it.
    pub(super) fn files(&self) -> usize {
        match &self.subject {
            Subject::Event(_) => 0,
            Subject::Memory(_, Source::Pool { .. }) => 1,
            Subject::Memory(_, Source::Pieces(sizes)) => sizes.len(),
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut words = vec![MAGIC, self.process];
        match &self.subject {
            Subject::Event(handle) => words.extend(iter::once(&EVENT).chain(handle)),
            Subject::Memory(Extent { home, offset, bytes }, source) => {
                let (what, first, rest) = match source {
                    Source::Pool { serial, data } => (POOL, *serial, &data[..]),
                    Source::Pieces(sizes) => (PIECES, sizes.len() as u64, &sizes[..]),
                };
                let (node, [low, high]) = match *home {
                    Home::Device(uuid) => (NO_NODE, bytemuck::cast(uuid)),
                    Home::Host(node) => (node.into(), [0; 2]),
                };
                words.extend([what, *bytes, *offset, node, low, high, first].iter().chain(rest));
            }
        }
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let mut words = Words(bytes);
        let [magic, process, what] = words.take()?;
        if magic != MAGIC || what > PIECES {
            return Err(invalid("the bytes are no descriptor, or one from a newer release"));
        }
        let subject =
            if what == EVENT { Subject::Event(words.take()?) } else { words.memory(what)? };
        match words.0.len() {
            0 => Ok(Self { process, subject }),
            extra => Err(invalid(format!("the descriptor has {extra} bytes too many"))),
        }
    }
}

struct Words<'a>(&'a [u8]);

impl Words<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u64; N]> {
        let taken =
            self.0.split_off(..8 * N).ok_or_else(|| invalid("the descriptor is truncated"))?;
        Ok(std::array::from_fn(|at| u64::from_le_bytes(taken.as_chunks().0[at])))
    }

    fn memory(&mut self, what: u64) -> Result<Subject> {
        let [bytes, offset, node, low, high, first] = self.take()?;
        let home = match u16::try_from(node) {
            Ok(node) => Home::Host(node),
            Err(_) if node == NO_NODE => Home::Device(bytemuck::cast([low, high])),
            Err(_) => return Err(invalid(format!("the descriptor names the host's node {node}"))),
        };
        let source = match what {
            POOL => Source::Pool { serial: first, data: self.take()? },
            _ => Source::Pieces(
                (0..first).map(|_| self.take().map(|[size]| size)).collect::<Result<_>>()?,
            ),
        };
        Ok(Subject::Memory(Extent { home, offset, bytes }, source))
    }
}
