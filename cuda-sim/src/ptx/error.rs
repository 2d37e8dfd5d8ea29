//! Why PTX does not load, and why a kernel stops.

use std::fmt;

use super::Access;

/// Why PTX does not load. It displays as the driver's log.
#[derive(Debug)]
pub(crate) enum Refusal {
    Malformed {
        line: u32,
        problem: String,
    },
    /// It may be good PTX, but the interpreter lacks `what`.
    Unsupported {
        line: u32,
        what: String,
    },
    /// The PTX's version, and the newest that the driver takes.
    TooNew((u32, u32), (u32, u32)),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed { line, problem } => write!(f, "line {line}: {problem}"),
            Self::Unsupported { line, what } => {
                write!(f, "line {line}: the simulator does not model {what}")
            }
            Self::TooNew((major, minor), (known_major, known_minor)) => write!(
                f,
                "Unsupported .version {major}.{minor}; the newest is {known_major}.{known_minor}"
            ),
        }
    }
}

/// What stopped a kernel.
#[derive(Debug)]
pub(crate) enum Cause {
    /// [`Memory`](super::Memory) refused an access, and knows why.
    Refused,
    /// An access beyond the `limit` bytes of a space such as `"shared"`.
    Beyond {
        space: &'static str,
        offset: u64,
        size: usize,
        access: Access,
        limit: usize,
    },
    Misaligned {
        address: u64,
        size: usize,
    },
    /// Something that is undefined on a GPU, as in `"called a null pointer"`.
    Undefined(&'static str),
    Trap,
    Assertion(String),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused => f.write_str("faulted"),
            Self::Beyond { space, offset, size, access, limit } => write!(
                f,
                "{access} {size} bytes at offset {offset} of {space} memory, which has {limit}"
            ),
            Self::Misaligned { address, size } => {
                write!(f, "accesses {size} bytes at {address:#x}, which is not aligned for them")
            }
            Self::Undefined(what) => f.write_str(what),
            Self::Trap => f.write_str("traps"),
            Self::Assertion(message) => write!(f, "fails an assertion: {message}"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) cause: Cause,
    /// The block, the thread and the line of PTX.
    pub(crate) place: String,
}
