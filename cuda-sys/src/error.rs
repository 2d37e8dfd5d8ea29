//! The error type of every layer.

use std::borrow::Cow;
use std::{fmt, io};

use crate::function::Function;
use crate::status::Status;
use crate::{Diagnostic, Shortage, diagnostic};

/// The result of a fallible call in any layer.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for callers to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No CUDA driver could be loaded.
    DriverNotFound,
    /// NVRTC or nvJitLink could not be loaded.
    CompilerNotFound,
    /// There is a driver, but no such device.
    NoDevice,
    /// The installed library or the device lacks what the call needs.
    Unsupported,
    /// An argument is out of range, or does not fit the others.
    InvalidArgument,
    /// There is not enough memory.
    OutOfMemory,
    /// Source code did not compile or link.
    Compile,
    /// An image is malformed.
    InvalidImage,
    /// An image is for another architecture or a newer driver.
    IncompatibleImage,
    /// A module has no kernel or global of that name.
    NotFound,
    /// A Rust type does not fit the kernel parameter or global that it stands for.
    TypeMismatch,
    /// The work has not finished.
    NotReady,
    /// The event was never recorded.
    NotRecorded,
    /// The event was created without timing.
    TimingDisabled,
    /// The host holds a guard on memory that the device was asked to use.
    HeldByHost,
    /// The call does not go together with a stream capture.
    Capture,
    /// An executable graph cannot be updated to match another graph. It is as it was.
    GraphMismatch,
    /// CUDA cannot be called from here: a host callback, a forked child, an exiting process, or
    /// a thread that the stream does not belong to.
    Forbidden,
    /// A fault has killed the context. All later work on its device fails too.
    ContextDead,
    /// Reading or writing a file or a socket failed.
    Io,
    /// Anything else. [`Error::code`] may say more.
    Other,
}

/// Says which call failed, on what, and why.
///
/// Making one from a status code or a failed allocation neither allocates nor formats.
#[derive(Clone)]
pub struct Error(Repr);

#[derive(Clone)]
enum Repr {
    Call(&'static Function, Status),
    OutOfMemory { requested: usize },
    Short(Shortage),
    Detailed(Box<Detail>),
}

#[derive(Clone)]
struct Detail {
    kind: ErrorKind,
    before: Cow<'static, str>,
    cause: Option<Error>,
    /// A compiler's or the driver's log, shown on lines of its own.
    log: String,
}

impl Error {
    /// An error that no library call reported, such as one from your own memory resource.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        let detail = Detail { kind, before: message.into(), cause: None, log: String::new() };
        Self(Repr::Detailed(Box::new(detail)))
    }

    /// A failure to allocate `requested` bytes.
    pub fn out_of_memory(requested: usize) -> Self {
        Self(Repr::OutOfMemory { requested })
    }

    #[inline]
    pub(crate) fn from_call(function: &'static Function, status: Status) -> Self {
        Self(Repr::Call(function, status))
    }

    /// Says what was being done, as in `"launching saxpy"`. The kind and the code stay.
    #[cold]
    #[must_use]
    pub fn context(self, doing: impl Into<Cow<'static, str>>) -> Self {
        self.context_with_log(doing, "")
    }

    /// As [`context`](Self::context), and shows `log` after the message.
    #[cold]
    #[must_use]
    pub fn context_with_log(self, doing: impl Into<Cow<'static, str>>, log: &str) -> Self {
        let (kind, log) = (self.kind(), log.trim().into());
        let detail = Detail { kind, before: doing.into(), cause: Some(self), log };
        Self(Repr::Detailed(Box::new(detail)))
    }

    /// Says what the error has turned out to mean, and gives it that `kind`. The code stays.
    #[doc(hidden)]
    #[cold]
    #[must_use]
    pub fn explained(self, kind: ErrorKind, meaning: &'static str) -> Self {
        let detail = Detail { kind, before: meaning.into(), cause: Some(self), log: String::new() };
        Self(Repr::Detailed(Box::new(detail)))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        match &self.0 {
            Repr::Call(_, status) => status.kind(),
            Repr::OutOfMemory { .. } | Repr::Short(_) => ErrorKind::OutOfMemory,
            Repr::Detailed(detail) => detail.kind,
        }
    }

    /// The C function that failed, if one did.
    pub fn call(&self) -> Option<&'static str> {
        self.failed_call().map(|(function, _)| function.name())
    }

    /// The status code that [`call`](Self::call) returned.
    pub fn code(&self) -> Option<u32> {
        self.failed_call().map(|(_, status)| status.code())
    }

    /// How the pool or device stood that refused an allocation, if it said.
    pub fn shortage(&self) -> Option<&Shortage> {
        match &self.0 {
            Repr::Short(shortage) => Some(shortage),
            Repr::Call(..) | Repr::OutOfMemory { .. } => None,
            Repr::Detailed(detail) => detail.cause.as_ref()?.shortage(),
        }
    }

    /// What the compiler, the linker or the driver's assembler said, as data.
    #[doc(alias = "nvJitLinkGetErrorLog", alias = "nvJitLinkGetErrorLogSize")]
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let Repr::Detailed(detail) = &self.0 else { return Vec::new() };
        let earlier = detail.cause.iter().flat_map(Self::diagnostics);
        earlier.chain(diagnostic::parse(&detail.log)).collect()
    }

    fn failed_call(&self) -> Option<(&'static Function, Status)> {
        match &self.0 {
            Repr::Call(function, status) => Some((function, *status)),
            Repr::OutOfMemory { .. } | Repr::Short(_) => None,
            Repr::Detailed(detail) => detail.cause.as_ref()?.failed_call(),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

impl From<Shortage> for Error {
    #[inline]
    fn from(shortage: Shortage) -> Self {
        Self(Repr::Short(shortage))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Call(function, status) => write!(f, "{} returned {status}", function.name()),
            Repr::OutOfMemory { requested } => write!(f, "out of memory for {requested} bytes"),
            Repr::Short(shortage) => shortage.fmt(f),
            Repr::Detailed(detail) => {
                f.write_str(&detail.before)?;
                let log_says_why = detail.kind == ErrorKind::Compile && !detail.log.is_empty();
                match &detail.cause {
                    Some(Self(Repr::Call(..))) if log_says_why => f.write_str(" failed:")?,
                    Some(cause) => write!(f, ": {cause}")?,
                    None => {}
                }
                if !detail.log.is_empty() {
                    write!(f, "\n{}", detail.log)?;
                }
                Ok(())
            }
        }
    }
}

/// Readable, since this is what `unwrap` and a `main` that returns an error print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
