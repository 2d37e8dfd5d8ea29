//! Parses PTX and runs it on the CPU.
//!
//! The driver calls [`Module::parse`], places each of [`Module::variables`] in device memory, and
//! then calls [`Module::run`] for each launch. Nothing here knows about contexts or streams.
//!
//! The parser is our own. Of those on crates.io, `ptx-parser` is an early sketch, and `ptx-syntax`
//! is 120,000 lines, brings in `clap` and `serde`, and parses on a thread with a 64 MiB stack: too
//! much for a dev-dependency, and its tree would still have to be checked and decoded.
#![allow(dead_code, unused_imports)]

mod error;
mod launch;

pub(crate) use error::{Fault, FaultKind, ParseError, ParseErrorKind};
pub(crate) use launch::{AccessKind, Accesses, Launch, Memory, Outcome, Region, Space};

/// A parsed and decoded module. It holds no device state, so contexts and threads can share it.
pub(crate) struct Module {
    /// The `.version` directive, as major and minor.
    pub version: (u32, u32),
    /// The `.target` directive.
    pub target: Target,
    /// Every `.entry`, in the order of the text.
    pub kernels: Vec<Kernel>,
    /// Every `.global` and `.const` variable, in the order of the text.
    pub variables: Vec<Variable>,
}

/// The architecture that a module was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    /// 90 for `sm_90` and `sm_90a`.
    pub sm: u32,
    /// The `a` of `sm_90a` or the `f` of `sm_100f`.
    pub suffix: Option<char>,
}

/// What the driver needs to know about one `.entry`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Kernel {
    /// The name as the text has it, so mangled unless the kernel is `extern "C"`.
    pub name: String,
    pub params: Vec<Param>,
    /// Where the last parameter ends: the length of [`Launch::params`].
    pub param_bytes: usize,
    /// Static shared memory per block, that of the functions it can call included.
    pub shared_bytes: usize,
    /// The kernel's own stack frame, per thread.
    pub local_bytes: usize,
    /// `.maxntid`, whose product bounds the threads of a block. The driver enforces it.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`, the only block shape allowed. The driver enforces it.
    pub required_threads: Option<[u32; 3]>,
}

/// Where one parameter lies in [`Launch::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Param {
    pub offset: usize,
    pub size: usize,
}

/// A `.global` or `.const` variable, for which the driver allocates device memory.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: String,
    /// Taken from the text, so it can exceed any device's memory.
    pub size: usize,
    /// A power of two.
    pub align: usize,
    /// Whether it is `.const`. The host may write those, kernels may not.
    pub constant: bool,
    /// Whether it is `__managed__`.
    pub managed: bool,
    bytes: Vec<u8>,
}

impl Variable {
    /// The leading bytes of the initial value, at most `size` of them. The rest is zero.
    ///
    /// An initialiser can point at other variables, so `addresses` gives the device address of
    /// each of [`Module::variables`].
    pub(crate) fn initial_bytes(&self, _addresses: &[u64]) -> Vec<u8> {
        self.bytes.clone()
    }
}

impl Module {
    /// Parses and decodes `text`, which has no trailing NUL.
    ///
    /// # Errors
    ///
    /// The first thing in `text` that is malformed, or that the interpreter does not model.
    pub(crate) fn parse(_text: &str) -> Result<Self, ParseError> {
        Err(ParseError { line: 1, kind: ParseErrorKind::Unsupported(".version".into()) })
    }

    /// Runs `self.kernels[kernel]` on the calling thread, until it ends or faults.
    ///
    /// The same launch on the same memory always has the same outcome. The caller has checked the
    /// launch's shape against the device's limits.
    pub(crate) fn run(&self, _kernel: usize, _launch: &Launch, _memory: &dyn Memory) -> Outcome {
        Outcome::default()
    }
}
