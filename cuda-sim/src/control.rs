//! What a test can do to its machine.

use std::{fmt, mem};

use cuda_sys::driver::{CUresult, CUstream};

use crate::process::{self, Locked};
use crate::world::{Marker, Planned};
use crate::{Report, calls};

/// Controls the machine of a test that [`Machine::run`](crate::Machine::run) runs.
#[derive(Debug)]
pub struct Sim(());

impl Sim {
    pub(crate) fn new() -> Self {
        Locked::new().calls = Some(Vec::new());
        Self(())
    }

    /// Keeps work that is queued on `stream` from now on from running, until the result is dropped.
    /// That orders nothing, so it hides no race.
    ///
    /// # Panics
    ///
    /// If `stream` is no live stream.
    #[track_caller]
    pub fn hold(&self, stream: CUstream) -> Hold {
        let held = Locked::new().hold(stream.addr());
        Hold(held.unwrap_or_else(|_| panic!("{stream:?} is no live stream")))
    }

    /// Makes the `nth` call of `function` from now return `code`, and do nothing. The next call is
    /// number 1. The name can be as in `cuMemAlloc` or `cuMemAlloc_v2`.
    ///
    /// With `CUDA_SUCCESS` the driver lies, which shows whether a test notices a missing wait.
    /// Do that only to a function that writes no result, since its caller will trust one.
    ///
    /// # Panics
    ///
    /// If the driver API has no such function, or `nth` is 0.
    #[track_caller]
    pub fn fail(&self, function: &str, nth: usize, code: CUresult) {
        plan(calls::symbols_of(function), nth, code);
    }

    /// As [`fail`](Self::fail), counting the calls of all functions.
    ///
    /// # Panics
    ///
    /// If `nth` is 0.
    #[track_caller]
    pub fn fail_any(&self, nth: usize, code: CUresult) {
        plan(Vec::new(), nth, code);
    }

    /// Kills the primary context of a device, as a failure of the hardware would. Its queued work is
    /// dropped, and its calls return `code` from now on.
    ///
    /// # Panics
    ///
    /// If there is no such device.
    #[track_caller]
    pub fn kill_device(&self, ordinal: usize, code: CUresult) {
        let mut world = Locked::new();
        let primary = world.devices.get(ordinal).map(|device| device.primary);
        primary.inspect(|&context| world.contexts[context].fault = Some(code));
        world.has_changed = true;
        drop(world);
        assert!(primary.is_some(), "there is no device {ordinal}");
    }

    /// The symbols that any thread has called since they were last taken, in order.
    pub fn take_calls(&self) -> Vec<&'static str> {
        Locked::new().calls.replace(Vec::new()).unwrap_or_default()
    }

    /// Runs all queued work that can run, and takes the reports so far. They then fail no test.
    pub fn take_reports(&self) -> Vec<Report> {
        let mut world = Locked::new();
        world.settle();
        mem::take(&mut world.reports)
    }

    /// A report for each allocation, mapping and handle that is live now. Primary contexts and
    /// what belongs to the driver are left out.
    pub fn leaks(&self) -> Vec<Report> {
        Locked::new().leaks()
    }
}

#[track_caller]
fn plan(symbols: Vec<&'static str>, nth: usize, code: CUresult) {
    assert!(nth > 0, "calls are counted from 1");
    Locked::new().planned.push(Planned { symbols, calls_left: nth, code });
}

/// Holds a stream back until it is dropped.
#[must_use = "the stream goes on when this is dropped"]
pub struct Hold(Marker);

impl Drop for Hold {
    fn drop(&mut self) {
        if !process::is_forked() {
            Locked::new().release(&self.0);
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hold")
    }
}
