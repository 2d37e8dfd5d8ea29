//! Small helpers for inspecting the simulator's calls and for injecting failures into them.

use cuda_core::{Device, Stream};
use cuda_sim::CUresult;

/// The error that tests make a driver call return.
pub(crate) const INJECTED: CUresult = CUresult::CUDA_ERROR_UNKNOWN;

pub(crate) const NO_CALLS: [&str; 0] = [];

/// Returns how often `function` appears in `calls`.
pub(crate) fn count_calls(calls: &[&str], function: &str) -> usize {
    calls.iter().filter(|&&call| call == function).count()
}

/// Uses up a failure that was injected for call number `nth`, if only `calls_made` calls have
/// followed. Otherwise that failure would hit some later call of the test's.
pub(crate) fn use_up_injected_failure(nth: usize, calls_made: usize) {
    for _ in calls_made..nth {
        let _ = cuda_core::driver_version();
    }
}

/// Creates a stream on the device with that ordinal.
pub(crate) fn stream_on(ordinal: usize) -> Stream {
    Device::open(ordinal).unwrap().new_stream().unwrap()
}
