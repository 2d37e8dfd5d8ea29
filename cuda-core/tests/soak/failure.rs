//! The type of a program's failure, and the checks that produce one.

use std::any::Any;
use std::panic::Location;
use std::thread;
use std::time::{Duration, Instant};

use cuda_core::{Error, ErrorKind};

/// How long something that the library does in the background may take before it counts as a hang.
const BACKGROUND_LIMIT: Duration = Duration::from_secs(10);

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) message: String,
    /// Where in the source the failed check is.
    pub(crate) place: &'static Location<'static>,
    /// The kind of the library's error, if the failure is an unexpected error.
    pub(crate) kind: Option<ErrorKind>,
}

impl Failure {
    #[track_caller]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: Location::caller(), kind: None }
    }

    /// Returns the key by which repeated failures are recognized, so that each is reported once.
    /// For an error of the library's, the key is the message without its numbers. For any other
    /// failure, it is the location of the check.
    pub(crate) fn signature(&self) -> String {
        if self.kind.is_none() {
            return self.place.to_string();
        }
        self.message
            .split(' ')
            .filter(|word| !word.trim_start_matches(['[', '(']).starts_with(char::is_numeric))
            .collect()
    }

    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let text = owned.or(payload.downcast_ref::<&str>().copied());
        Self::new(format!("panic: {}", text.unwrap_or("no message")))
    }
}

impl From<Error> for Failure {
    #[track_caller]
    fn from(error: Error) -> Self {
        let message = format!("unexpected error of the kind {:?}: {error}", error.kind());
        Self { kind: Some(error.kind()), ..Self::new(message) }
    }
}

/// Fails with `message` unless `condition` is true.
#[track_caller]
pub(crate) fn ensure(condition: bool, message: impl FnOnce() -> String) -> Outcome {
    if condition { Ok(()) } else { Err(Failure::new(message())) }
}

/// Fails with the positions of the bytes that differ, if any do.
#[track_caller]
pub(crate) fn compare(what: impl std::fmt::Debug, found: &[u8], expected: &[u8]) -> Outcome {
    ensure(found.len() == expected.len(), || {
        format!("wrong length of {what:?}: expected {}, found {}", expected.len(), found.len())
    })?;
    ensure(found == expected, || {
        let differs = |&index: &usize| found[index] != expected[index];
        let first = (0..found.len()).find(differs).unwrap_or(0);
        let last = (0..found.len()).rfind(differs).unwrap_or(0);
        let shown = first..found.len().min(first + 8);
        format!(
            "wrong value in {what:?}, from its byte {first} to its byte {last}: expected {:02x?}, \
             found {:02x?}",
            &expected[shown.clone()],
            &found[shown],
        )
    })
}

/// Fails unless `result` is an error of that `kind`.
#[track_caller]
pub(crate) fn expect_error<T>(kind: ErrorKind, what: &str, result: Result<T, Error>) -> Outcome {
    let succeeded = allow_error(kind, result)?.is_some();
    ensure(!succeeded, || format!("{what} succeeded, but must fail with {kind:?}"))
}

/// Turns an error of that `kind` into `None`, and fails for any other error.
#[track_caller]
pub(crate) fn allow_error<T>(kind: ErrorKind, result: Result<T, Error>) -> Outcome<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == kind => Ok(None),
        Err(error) => Err(Failure::from(error)),
    }
}

/// Repeats `check` until it passes or [`BACKGROUND_LIMIT`] is reached. Use it for things that the
/// library does in the background.
pub(crate) fn eventually(mut check: impl FnMut() -> Outcome) -> Outcome {
    let start = Instant::now();
    loop {
        match check() {
            Err(_) if start.elapsed() < BACKGROUND_LIMIT => {
                thread::sleep(Duration::from_millis(1) + start.elapsed() / 4);
            }
            outcome => return outcome,
        }
    }
}
