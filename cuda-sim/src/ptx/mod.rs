//! An interpreter for PTX.
//!
//! The interpreter knows nothing about streams, and accesses global memory only through the
//! [`GlobalMemory`] trait. PTX text passes through these modules in turn:
//!
//! 1. `lex` splits the text into tokens.
//! 2. `parse` reads the module, with the help of `declarations` and `body`.
//! 3. `decode` turns each instruction into an operation on the 32 lanes of a warp. The result is a
//!    [`Program`].
//! 4. `run` executes the program's kernels.
//!
//! `program`, `compound`, `types`, `float`, `access` and `error` define the data and the arithmetic
//! that those stages share.

mod access;
mod body;
mod compound;
mod declarations;
mod decode;
mod error;
mod float;
mod lex;
mod parse;
mod program;
mod run;
mod types;

pub(crate) use access::{Access, GlobalMemory, POISON};
pub(crate) use error::{Cause, Fault, ParseError};
pub(crate) use program::{Kernel, Program, StateSpace, Variable};
pub(crate) use run::{Conditions, DeviceNodes, Grid, Launch, Progress};

#[cfg(test)]
mod tests;
