//! The name of every symbol of the driver API, and the CUDA version that introduced it.

use std::collections::HashMap;
use std::sync::LazyLock;

macro_rules! define_versions {
    ($($name:ident $since:literal,)*) => {
        static VERSIONS: LazyLock<HashMap<&str, u32>> =
            LazyLock::new(|| [$((stringify!($name), $since)),*].into());
    };
}

cuda_sys::driver_symbols!(define_versions);

/// Whether a driver of this version lacks `symbol`, which must be one of the API's.
pub(super) fn is_too_new(symbol: &str, driver_version: u32) -> bool {
    VERSIONS[symbol] > driver_version
}

/// Returns the symbol called `function` and its later versions, such as `cuMemAlloc_v2` for
/// `cuMemAlloc`.
///
/// # Panics
///
/// If there is no such symbol.
#[track_caller]
pub(crate) fn symbols_of(function: &str) -> Vec<&'static str> {
    let is_version = |suffix: &str| suffix.is_empty() || suffix.starts_with("_v");
    let matches = |symbol: &&str| symbol.strip_prefix(function).is_some_and(is_version);
    let symbols = Vec::from_iter(VERSIONS.keys().copied().filter(matches));
    assert!(!symbols.is_empty(), "the driver API has no function `{function}`");
    symbols
}
