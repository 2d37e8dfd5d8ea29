//! Ranges, marks and names for profilers such as Nsight Systems and Nsight Compute.
//!
//! Ranges are of the host's time, and a profiler matches them with the work queued in them. With no
//! profiler, each call checks one flag and formats nothing.
//!
//! ```
//! use cuda_core::nvtx;
//!
//! for layer in 0..3 {
//!     let sum = nvtx::scope(format_args!("layer {layer}"), || layer + 1);
//!     assert_eq!(sum, layer + 1);
//! }
//! ```

mod tool;

use std::ffi::{CString, c_char, c_void};
use std::fmt::Display;

use tool::{Slot, function};

use crate::{Device, Event, Stream};

fn text(name: impl Display) -> CString {
    CString::new(name.to_string().replace('\0', "\u{fffd}")).expect("it has no NUL")
}

/// Whether a profiler is listening.
pub fn is_enabled() -> bool {
    tool::is_attached()
}

/// Runs `body` in a range, which nests in the others of this thread.
#[doc(alias = "nvtxRangePush", alias = "nvtxRangePop")]
pub fn scope<R>(name: impl Display, body: impl FnOnce() -> R) -> R {
    struct Pop(extern "C" fn() -> i32);
    impl Drop for Pop {
        fn drop(&mut self) {
            self.0();
        }
    }

    let _pop = function(tool::PUSH).zip(function(tool::POP)).map(|(push, pop)| {
        // SAFETY: the name is a C string, which the tool copies.
        unsafe { push(text(name).as_ptr()) };
        Pop(pop)
    });
    body()
}

/// A range that ends when it is dropped, on any thread. So it can be held across an `await`.
#[derive(Debug)]
#[must_use = "the range ends when this is dropped"]
pub struct Range(Option<u64>);

impl Range {
    /// Starts one.
    #[doc(alias = "nvtxRangeStart", alias = "nvtxRangeEnd")]
    pub fn start(name: impl Display) -> Self {
        // SAFETY: the name is a C string, which the tool copies.
        Self(function(tool::START).map(|start| unsafe { start(text(name).as_ptr()) }))
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        self.0.zip(function(tool::END)).into_iter().for_each(|(id, end)| end(id));
    }
}

/// Marks this moment.
#[doc(alias = "nvtxMark")]
pub fn mark(name: impl Display) {
    if let Some(mark) = function(tool::MARK) {
        // SAFETY: the name is a C string, which the tool copies.
        unsafe { mark(text(name).as_ptr()) };
    }
}

/// Names the calling thread.
#[doc(alias = "nvtxNameOsThread")]
pub fn name_thread(name: impl Display) {
    // SAFETY: the call has no arguments.
    give_name(tool::NAME_THREAD, || unsafe { libc::gettid() }.cast_unsigned(), name);
}

/// Names a device.
#[doc(alias = "nvtxNameCuDevice")]
pub fn name_device(device: &Device, name: impl Display) {
    give_name(tool::NAME_DEVICE, || device.ordinal() as i32, name);
}

/// Names a stream.
#[doc(alias = "nvtxNameCuStream")]
pub fn name_stream(stream: &Stream, name: impl Display) {
    give_name(tool::NAME_STREAM, || stream.as_raw().cast::<c_void>(), name);
}

/// Names an event.
#[doc(alias = "nvtxNameCuEvent")]
pub fn name_event(event: &Event, name: impl Display) {
    give_name(tool::NAME_EVENT, || event.as_raw().cast::<c_void>(), name);
}

fn give_name<T>(
    slot: Slot<unsafe extern "C" fn(T, *const c_char)>,
    thing: impl FnOnce() -> T,
    name: impl Display,
) {
    if let Some(give) = function(slot) {
        // SAFETY: each caller's thing is live, and the name is a C string, which the tool copies.
        unsafe { give(thing(), text(name).as_ptr()) };
    }
}
