//! An assertion about an error's kind and message.

use std::fmt::Debug;

use cuda_core::{ErrorKind, Result};

/// Asserts that `result` is an error of `kind` whose message contains every string in `words`.
#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.expect_err("it should fail");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no `{word}` in: {error}");
    }
}
