//! The error type that every crate of the workspace returns.

mod code;
mod kind;
mod shortage;

use std::borrow::Cow;
use std::{fmt, io};

pub(crate) use code::StatusCode;
pub use kind::ErrorKind;
pub use shortage::{Shortage, ShortageKind};

use crate::diagnostic::{self, Diagnostic};

/// The result of a fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that says which call failed, what it was working on, and why.
///
/// Creating an error from a status code or a failed allocation does not allocate or format text.
#[derive(Clone)]
pub struct Error(Repr);

#[derive(Clone)]
enum Repr {
    /// The C function of this name returned a status other than success.
    Call(&'static str, StatusCode),
    OutOfMemory {
        requested: usize,
    },
    Shortage(Shortage),
    Detailed(Box<Detail>),
}

#[derive(Clone)]
struct Detail {
    kind: ErrorKind,
    /// The text that is displayed before the cause.
    message: Cow<'static, str>,
    cause: Option<Error>,
    /// The text that is displayed after the cause.
    note: String,
    /// The log of a compiler or the driver, which is displayed on separate lines.
    log: String,
}

impl Detail {
    fn new(kind: ErrorKind, message: Cow<'static, str>, cause: Option<Error>) -> Self {
        Self { kind, message, cause, note: String::new(), log: String::new() }
    }

    fn into_error(self) -> Error {
        Error(Repr::Detailed(Box::new(self)))
    }
}

impl Error {
    /// Creates an error that did not come from a CUDA library, such as an error of your own memory
    /// resource.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Detail::new(kind, message.into(), None).into_error()
    }

    /// Creates the error for a failure to allocate `requested` bytes.
    pub fn out_of_memory(requested: usize) -> Self {
        Self(Repr::OutOfMemory { requested })
    }

    #[inline]
    pub(crate) fn from_call(function: &'static str, status: StatusCode) -> Self {
        Self(Repr::Call(function, status))
    }

    /// Prefixes the message with what was being done, such as `"launching saxpy"`. The kind and the
    /// status code do not change.
    #[cold]
    #[must_use]
    pub fn context(self, doing: impl Into<Cow<'static, str>>) -> Self {
        self.context_with_log(doing, "")
    }

    /// Like [`context`](Self::context), but also displays `log` after the message.
    #[cold]
    #[must_use]
    pub fn context_with_log(self, doing: impl Into<Cow<'static, str>>, log: &str) -> Self {
        let detail = Detail::new(self.kind(), doing.into(), Some(self));
        Detail { log: log.trim().into(), ..detail }.into_error()
    }

    /// Prefixes the message with what the error means in this situation, and replaces the kind. The
    /// status code does not change.
    #[doc(hidden)]
    #[cold]
    #[must_use]
    pub fn explained(self, kind: ErrorKind, meaning: &'static str) -> Self {
        Detail::new(kind, meaning.into(), Some(self)).into_error()
    }

    /// Appends `note` to the message. The kind and the status code do not change.
    #[doc(hidden)]
    #[cold]
    #[must_use]
    pub fn with_note(self, note: String) -> Self {
        Detail { note, ..Detail::new(self.kind(), "".into(), Some(self)) }.into_error()
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        match &self.0 {
            Repr::Call(_, status) => status.kind(),
            Repr::OutOfMemory { .. } | Repr::Shortage(_) => ErrorKind::OutOfMemory,
            Repr::Detailed(detail) => detail.kind,
        }
    }

    /// Returns the name of the C function that failed, if the error came from one.
    pub fn call(&self) -> Option<&'static str> {
        self.failed_call().map(|(function, _)| function)
    }

    /// Returns the status code that the [failed function](Self::call) returned.
    pub fn code(&self) -> Option<u32> {
        self.failed_call().map(|(_, status)| status.number())
    }

    /// Returns the state of the pool or device that failed an allocation, if it reported one.
    pub fn shortage(&self) -> Option<&Shortage> {
        match &self.0 {
            Repr::Shortage(shortage) => Some(shortage),
            Repr::Call(..) | Repr::OutOfMemory { .. } => None,
            Repr::Detailed(detail) => detail.cause.as_ref()?.shortage(),
        }
    }

    /// Parses the messages that the compiler, the linker or the driver's assembler logged.
    #[doc(alias = "nvJitLinkGetErrorLog", alias = "nvJitLinkGetErrorLogSize")]
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let Repr::Detailed(detail) = &self.0 else { return Vec::new() };
        let earlier = detail.cause.iter().flat_map(Self::diagnostics);
        earlier.chain(diagnostic::parse(&detail.log)).collect()
    }

    fn failed_call(&self) -> Option<(&'static str, StatusCode)> {
        match &self.0 {
            Repr::Call(function, status) => Some((function, *status)),
            Repr::OutOfMemory { .. } | Repr::Shortage(_) => None,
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
        Self(Repr::Shortage(shortage))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Call(function, status) => write!(f, "{function} returned {status}"),
            Repr::OutOfMemory { requested } => write!(f, "out of memory for {requested} bytes"),
            Repr::Shortage(shortage) => shortage.fmt(f),
            Repr::Detailed(detail) => {
                f.write_str(&detail.message)?;
                // A compiler's status code adds nothing to its log.
                let has_compiler_log = detail.kind == ErrorKind::Compile && !detail.log.is_empty();
                match &detail.cause {
                    Some(Self(Repr::Call(..))) if has_compiler_log => f.write_str(" failed:")?,
                    Some(cause) if !detail.note.is_empty() => {
                        write!(f, "{cause}; {}", detail.note)?
                    }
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

/// Prints the kind and the message, because users see this output from `unwrap` and from a `main`
/// that returns an error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
