//! Captured graphs, ready to replay.

use std::sync::Mutex;
use std::{fmt, ptr};

use cuda_driver::ext::{self, Capture, Handle, Uses};
use cuda_driver::{Device, Stream};
use cuda_sys::driver as sys;

use crate::{Error, ErrorKind, Result};

/// Captured work that can be replayed on any stream of its device.
///
/// It keeps alive every buffer and module that it uses, and each replay is ordered against other
/// streams' uses of them. It can be dropped while replays are queued.
pub struct Graph {
    device: Device,
    /// The driver lets one thread at a time use a graph.
    executable: Mutex<Handle<sys::CUgraphExec>>,
    uses: Uses,
}

impl Graph {
    /// Calls `work`, and turns what it queues on `stream` into a graph instead of running it.
    /// Returns the graph and what `work` returned.
    ///
    /// Launches, copies and fills are captured. Buffers can be allocated and dropped: those that
    /// the graph uses stay allocated for as long as it lives, and hold nothing until it has run.
    /// Work on other streams runs as usual.
    ///
    /// What cannot be captured returns [`ErrorKind::Capture`] and leaves the capture intact:
    /// synchronising, downloading into a slice, events, host callbacks, replaying a graph, and any
    /// use of `stream` by another thread.
    ///
    /// # Errors
    ///
    /// The error of `work`, after which, as after a panic, the stream is usable again.
    /// [`ErrorKind::Capture`] if `stream` is being captured already or is the legacy default stream.
    #[doc(
        alias = "cuStreamBeginCapture",
        alias = "cuStreamEndCapture",
        alias = "cuGraphInstantiate"
    )]
    pub fn capture<R>(
        stream: &Stream,
        work: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<(Self, R)> {
        let capture = Capture::begin(stream)?;
        let value = work(stream)?;
        let (graph, uses) = capture.end()?;

        let (device, mut executable) = (stream.device().clone(), ptr::null_mut());
        // SAFETY: the graph is ours alone, and an executable one does not depend on it.
        unsafe {
            let instantiate = || sys::cuGraphInstantiateWithFlags(&mut executable, graph.get(), 0);
            let instantiated = ext::enter(&device, instantiate);
            ext::free(&device, || sys::cuGraphDestroy(graph.get()));
            instantiated?;
        }
        Ok((Self { device, executable: Mutex::new(Handle::new(executable)), uses }, value))
    }

    /// Queues a replay on `stream`. Does not block. Replays of one graph never run together.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::HeldByHost`] if the host holds a guard on memory that it uses,
    /// [`ErrorKind::InvalidArgument`] for another device's stream, and [`ErrorKind::Capture`] if
    /// `stream` is being captured.
    #[doc(alias = "cuGraphLaunch", alias = "replay")]
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        if *stream.device() != self.device {
            let message = format!("a {self:?} cannot be replayed on {stream:?}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        ext::replay(stream, &self.uses, || {
            let executable = ext::lock(&self.executable);
            // SAFETY: the handles are live, and so is all that the graph uses. Each of its launches
            // was vouched for when it was captured.
            unsafe { sys::cuGraphLaunch(executable.get(), stream.as_raw()) }
        })
    }

    /// The driver's executable graph. A replay through it is not tracked.
    pub fn as_raw(&self) -> sys::CUgraphExec {
        ext::lock(&self.executable).get()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let device = self.device.clone();
        // Not `lock`: in a forked child, its holder may be gone.
        let executable = *self.executable.get_mut().unwrap_or_else(|poison| poison.into_inner());
        ext::clean_up(move || {
            // SAFETY: it is ours, and the driver keeps it for replays that are still queued.
            ext::free(&device, || unsafe { sys::cuGraphExecDestroy(executable.get()) });
        });
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "graph of {:?}", self.device)
    }
}
