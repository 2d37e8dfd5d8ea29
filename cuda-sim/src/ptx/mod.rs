//! An interpreter for PTX. It knows nothing of streams, and reaches global memory through a trait.
//!
//! `lex`, `parse` and `body` read the text, `decode` turns each instruction into an operation on
//! the 32 lanes of a warp, and `run` executes those.

mod body;
mod decode;
mod error;
mod float;
mod lex;
mod parse;
mod program;
mod run;
mod types;

pub(crate) use error::{Cause, Fault, Refusal};
pub(crate) use program::{Access, Kernel, Program, Space, Variable};
pub(crate) use run::{Conditions, Grid, Launch, Memory, Progress};

/// What memory holds before anything is written to it.
pub(crate) const POISON: u8 = 0xCD;

#[cfg(test)]
mod tests;
