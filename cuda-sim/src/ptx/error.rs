//! Why a module did not load, or a launch did not finish.

use std::fmt;

use super::{AccessKind, Space};

/// Why a text was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ParseError {
    /// Counted from 1.
    pub line: u32,
    pub kind: ParseErrorKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ParseErrorKind {
    /// The text is not valid PTX, for this reason.
    Malformed(String),
    /// A real driver may accept the text, but this instruction or feature is not modelled.
    Unsupported(String),
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: ", self.line)?;
        match &self.kind {
            ParseErrorKind::Malformed(cause) => write!(f, "malformed PTX: {cause}"),
            ParseErrorKind::Unsupported(name) => {
                write!(f, "the simulator does not support `{name}`")
            }
        }
    }
}

impl std::error::Error for ParseError {}

/// What stopped a launch, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// The line of the instruction in the PTX.
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// Some byte lies outside the memory that the thread can reach, or is read-only.
    IllegalAddress { space: Space, address: u64, size: usize, access: AccessKind },
    /// The address is not a multiple of the size.
    Misaligned { space: Space, address: u64, size: usize, access: AccessKind },
    /// A `trap` or `brkpt` instruction.
    Trap,
    /// A failed `assert`, as "file:line: function: Assertion `condition` failed".
    Assert(String),
    /// Every thread of the block that has not exited waits at a barrier that cannot complete.
    Deadlock,
    /// See [`Launch::step_limit`](super::Launch::step_limit).
    StepLimit,
    /// Calls nest too deeply, or the threads' frames outgrow what the interpreter allows itself.
    StackOverflow,
    /// An indirect call or branch to something that is no fitting target.
    InvalidTarget,
    /// An operand that the hardware refuses, such as a member mask without the thread itself.
    IllegalInstruction(&'static str),
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IllegalAddress { space, address, size, access } => {
                write!(f, "illegal {access} of {size} bytes at {space} address {address:#x}")
            }
            Self::Misaligned { space, address, size, access } => {
                write!(f, "misaligned {access} of {size} bytes at {space} address {address:#x}")
            }
            Self::Trap => f.write_str("trap"),
            Self::Assert(message) => f.write_str(message),
            Self::Deadlock => f.write_str("deadlock at a barrier"),
            Self::StepLimit => f.write_str("step limit reached, probably in an endless loop"),
            Self::StackOverflow => f.write_str("stack overflow"),
            Self::InvalidTarget => f.write_str("invalid target of an indirect call or branch"),
            Self::IllegalInstruction(cause) => write!(f, "illegal instruction: {cause}"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} (block {:?}, thread {:?}, PTX line {})",
            self.kind, self.block, self.thread, self.line
        )
    }
}

impl std::error::Error for Fault {}
