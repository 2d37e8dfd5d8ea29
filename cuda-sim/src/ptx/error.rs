//! The errors of loading PTX, the faults that stop a kernel, and the hazards that do not.

use std::fmt;

use super::access::Access;

/// Why PTX cannot be loaded. It displays as the text of the driver's error log.
#[derive(Debug)]
pub(crate) enum ParseError {
    Malformed {
        line: u32,
        problem: String,
    },
    /// The PTX may be valid, but the interpreter does not implement `what`.
    Unsupported {
        line: u32,
        what: String,
    },
    /// The PTX has a later version than the `newest` that the driver accepts.
    TooNew {
        version: (u32, u32),
        newest: (u32, u32),
    },
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed { line, problem } => write!(f, "line {line}: {problem}"),
            Self::Unsupported { line, what } => {
                write!(f, "line {line}: the simulator does not model {what}")
            }
            Self::TooNew { version: (major, minor), newest: (known_major, known_minor) } => write!(
                f,
                "Unsupported .version {major}.{minor}; the newest is {known_major}.{known_minor}"
            ),
        }
    }
}

/// Why a kernel stopped. It displays as the rest of a sentence whose subject is the kernel.
#[derive(Debug)]
pub(crate) enum Cause {
    /// [`GlobalMemory`](super::GlobalMemory) rejected an access. Its implementation has the
    /// details.
    InvalidGlobalAccess,
    /// An access goes past the `limit` bytes of a state space, such as `"shared"`.
    OutOfRange {
        space: &'static str,
        offset: u64,
        size: usize,
        access: Access,
        limit: usize,
    },
    /// An access is outside the `limit` bytes of an argument, or of declared memory.
    Overrun {
        argument: Option<usize>,
        offset: i64,
        size: usize,
        access: Access,
        limit: u64,
    },
    Misaligned {
        address: u64,
        size: usize,
    },
    /// An access to a surface is outside it. The first coordinate counts bytes.
    OutsideSurface([i64; 3]),
    /// The kernel does something that is undefined on a GPU, such as `"overflows its stack"`.
    Undefined(&'static str),
    /// The kernel reaches an instruction or a register that the interpreter lacks.
    NotModelled(String),
    Trap,
    Assertion(String),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidGlobalAccess => f.write_str("faulted"),
            Self::OutOfRange { space, offset, size, access, limit } => write!(
                f,
                "{access} {size} bytes at offset {offset} of {space} memory, \
                 which has {limit} bytes"
            ),
            Self::Overrun { argument, offset, size, access, limit } => {
                write!(f, "{access} {size} bytes at offset {offset} of ")?;
                match argument {
                    Some(index) => write!(f, "argument {index}")?,
                    None => f.write_str("memory that its launch declares")?,
                }
                write!(f, ", which has {limit} bytes")
            }
            Self::Misaligned { address, size } => {
                write!(f, "accesses {size} bytes at {address:#x}, which is misaligned")
            }
            Self::OutsideSurface([x, y, z]) => {
                write!(f, "accesses byte {x} of row {y} of plane {z}, which is outside its surface")
            }
            Self::Undefined(what) => f.write_str(what),
            Self::NotModelled(what) => write!(f, "uses {what}, which the simulator does not model"),
            Self::Trap => f.write_str("traps"),
            Self::Assertion(message) => write!(f, "fails an assertion: {message}"),
        }
    }
}

/// Why and where a kernel stopped.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) cause: Cause,
    /// The block, the thread and the line.
    pub(crate) place: String,
}

/// A kind of mistake that leaves a kernel running, with results that cannot be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum HazardKind {
    SharedRace,
    GlobalRace,
    /// A result depends on shared memory that was never written.
    UnwrittenRead,
}

/// The first mistake of its kind in a launch.
#[derive(Debug)]
pub(crate) struct Hazard {
    pub(crate) kind: HazardKind,
    /// The rest of a sentence whose subject is the kernel.
    pub(crate) message: String,
}
