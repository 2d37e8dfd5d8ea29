//! Adding a conditional to a capture.

use cuda_driver::ext::base::Handle;
use cuda_driver::{Grid, Stream};
use cuda_sys::driver as sys;
use cuda_sys::{Error, ErrorKind, Result};

use super::definition::Conditional;
use super::kernel::new_handle;
use crate::capture::{self, Note};
use crate::uses::Uses;

impl Conditional {
    /// Adds the conditional to the capture of `stream`.
    ///
    /// `body` is called once for each body. It gets a stream that is captured into that body, and
    /// the body's number. While it runs, work on the capture's other streams is an error.
    ///
    /// The first conditional on a device loads a module, and so may block until running kernels
    /// have finished.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Capture`] if the stream is not being captured.
    /// - [`ErrorKind::Unsupported`] for a partition's stream.
    /// - [`ErrorKind::InvalidArgument`] if the stream's device cannot reach the value.
    /// - The error of `body`. The whole capture then fails when it ends.
    #[doc(alias = "cuStreamBeginCaptureToGraph")]
    #[doc(alias = "cudaStreamBeginCaptureToGraph")]
    pub fn capture(
        &self,
        stream: &Stream,
        body: impl FnMut(&Stream, u32) -> Result<()>,
    ) -> Result<()> {
        self.try_capture(stream, body)
    }

    /// Like [`capture`](Self::capture), for a `body` that returns your own type of error.
    ///
    /// # Errors
    ///
    /// The error of `body`, or else those of `capture`, converted to `E`.
    pub fn try_capture<E: From<Error>>(
        &self,
        stream: &Stream,
        mut body: impl FnMut(&Stream, u32) -> Result<(), E>,
    ) -> Result<(), E> {
        let graph = capture::graph_of(stream)?;
        if let Some(partition) = stream.partition() {
            let message = format!("a conditional cannot be confined to {partition:?}");
            return Err(Error::new(ErrorKind::Unsupported, message).into());
        }
        let kernel = self.kernel_for(stream.device())?;
        // SAFETY: this thread is capturing the graph, so it is live and no other thread uses it.
        let handle = unsafe { new_handle(stream.device(), graph) }?;
        // SAFETY: the kernel reads one value, and the handle belongs to the graph being captured.
        let launch_condition = |stream: &Stream| unsafe {
            kernel.launch(stream, Grid::new([1], [1]), (handle, &self.value))
        };

        let mut capture_all = || -> Result<(), E> {
            launch_condition(stream)?;
            // SAFETY: the handle belongs to the graph that `stream` is captured into.
            let graphs = unsafe { self.capture_node(stream, handle) }?;
            for (graph, number) in graphs.iter().zip(0..) {
                let work = |stream: &Stream| -> Result<(), E> {
                    body(stream, number)?;
                    if self.is_loop() {
                        launch_condition(stream)?;
                    }
                    Ok(())
                };
                // SAFETY: this is a body of the conditional that was last added on `stream`.
                unsafe { capture::capture_body(stream, graph.get(), self.is_loop(), work) }?;
            }
            Ok(())
        };
        // From here on, an error leaves part of a conditional in the graph.
        capture_all().inspect_err(|_| capture::abandon(stream))
    }

    /// Adds the conditional node after the condition kernel that has just been captured on
    /// `stream`. Returns the graphs of its bodies, which are still empty.
    ///
    /// # Safety
    ///
    /// `handle` must belong to the graph that `stream` is captured into.
    unsafe fn capture_node(
        &self,
        stream: &Stream,
        handle: u64,
    ) -> Result<Vec<Handle<sys::CUgraph>>> {
        let condition_node = capture::last_node(stream)?;
        let mut params = self.params(stream.device(), handle);
        let mut graphs = Vec::new();
        let note = |params: &_| {
            // SAFETY: `add_node` calls this with our parameters once it has added the node.
            let mut bodies = unsafe { self.read_bodies(params) };
            bodies.captured_condition_node = condition_node;
            graphs = bodies.graphs.clone();
            Note::Conditional(bodies)
        };
        // SAFETY: the parameters refer to no memory, and the caller promises a valid handle.
        unsafe { capture::add_node(stream, &Uses::default(), &mut params, note) }?;
        Ok(graphs)
    }
}
