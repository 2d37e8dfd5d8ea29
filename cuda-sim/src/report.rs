//! What the simulator has to say about a program.

use std::fmt;

use cuda_sys::driver::CUresult;

/// What a [`Report`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReportKind {
    /// Two operations touch the same bytes, one of them writes, and nothing orders them.
    Race,
    /// An access to what was never allocated, is not aligned, or has not been granted.
    OutOfBounds,
    /// An access to memory that was freed or unmapped, or a second free.
    UseAfterFree,
    /// Memory is unmapped, or freed in stream order, while work that uses it may not have finished.
    UnmapUnderPendingWork,
    /// A handle that was destroyed, or never was one.
    DeadHandle,
    /// No context is current, or something is used with a context that it does not belong to.
    WrongContext,
    /// A call that is not allowed during a capture.
    IllegalInCapture,
    /// A driver call from a host callback.
    CallInCallback,
    /// A kernel does something else that is undefined, such as waiting for threads that never come.
    UndefinedInKernel,
    /// A change to an executable graph that a real driver accepts and then gets wrong: disabling a
    /// fill, or changing one to a fill of 2-byte elements.
    DriverDefect,
    /// The host has waited for ten seconds on a stream that the test holds back.
    Deadlock,
    /// Something was never freed or destroyed.
    Leak,
    /// A call or an instruction that the simulator does not model. The call returned an error, so
    /// this is the one kind that does not fail a test by itself.
    NotModelled,
}

/// One finding. It displays with the operations, streams and threads involved.
#[derive(Clone, PartialEq, Eq)]
pub struct Report {
    kind: ReportKind,
    message: String,
}

impl Report {
    pub(crate) fn new(kind: ReportKind, message: String) -> Self {
        Self { kind, message }
    }

    /// What it is about.
    pub fn kind(&self) -> ReportKind {
        self.kind
    }

    pub(crate) fn is_failure(&self) -> bool {
        self.kind != ReportKind::NotModelled
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a call or an operation fails: its code, and what to report if the program is at fault.
pub(crate) struct Failure {
    pub(crate) code: CUresult,
    /// It is to follow the name of the call or operation.
    pub(crate) report: Option<Report>,
}

pub(crate) type Status<T = ()> = Result<T, Failure>;

pub(crate) const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;
pub(crate) const INVALID_HANDLE: CUresult = CUresult::CUDA_ERROR_INVALID_HANDLE;
pub(crate) const OUT_OF_MEMORY: CUresult = CUresult::CUDA_ERROR_OUT_OF_MEMORY;

impl Failure {
    pub(crate) fn new(code: CUresult, kind: ReportKind, message: impl Into<String>) -> Self {
        Self { code, report: Some(Report::new(kind, message.into())) }
    }

    pub(crate) fn not_modelled(what: &str) -> Self {
        let message = format!("{what} not modelled");
        Self::new(CUresult::CUDA_ERROR_NOT_SUPPORTED, ReportKind::NotModelled, message)
    }

    /// Adds `more` to its report.
    pub(crate) fn with(mut self, more: &str) -> Self {
        self.report.iter_mut().for_each(|report| report.message += more);
        self
    }

    /// Its report, as that of `subject`.
    pub(crate) fn of(self, subject: impl fmt::Display) -> Option<Report> {
        self.report
            .map(|Report { kind, message }| Report::new(kind, format!("{subject} {message}")))
    }
}

impl From<CUresult> for Failure {
    fn from(code: CUresult) -> Self {
        Self { code, report: None }
    }
}

/// Fails with `CUDA_ERROR_INVALID_VALUE` unless the arguments are valid.
pub(crate) fn ensure(are_valid: bool) -> Status {
    if are_valid { Ok(()) } else { Err(INVALID_VALUE.into()) }
}
