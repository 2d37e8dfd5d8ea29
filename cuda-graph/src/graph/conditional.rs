//! Branches and loops that the device decides.

use std::sync::Arc;
use std::{fmt, slice};

use cuda_driver::driver_version;
use cuda_driver::ext::base::{Handle, invalid, retry_once};
use cuda_driver::ext::nodes::LaunchOptions;
use cuda_driver::{Device, DeviceSlice, Grid, Image, Kernel, Module, OwnedSlice, Stream, ext};
use cuda_sys::driver::{self as sys, CUgraphConditionalNodeType as Type};
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::editing::Graph;
use super::node::Node;
use super::table::{Body, Table};
use super::task::Task;
use crate::capture::{self, Note};
use crate::raw::{self, Bodies, keyword};
use crate::uses::Uses;

/// Gives the driver a conditional's value from memory.
const TEST: &str = ".version 8.0
.target sm_52
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry test_condition(.param .u64 handle, .param .u64 address) {
    .reg .b64 %handle, %address;
    .reg .b32 %value;
    ld.param.u64 %handle, [handle];
    ld.param.u64 %address, [address];
    ld.u32 %value, [%address];
    {
        .param .b64 first;
        .param .b32 second;
        st.param.b64 [first], %handle;
        st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}";

/// Far more than any use needs, and few enough to refuse a wild number.
const MOST_BODIES: u32 = 1 << 16;

type Test = Kernel<(u64, *const u32)>;

/// A branch or a loop in a graph, which goes by one `u32` in memory that the device reaches.
///
/// Add it to a capture with [`capture`](Self::capture), or to a graph with
/// [`Graph::add_conditional`]. Either adds a kernel that reads the value, and then the conditional
/// node. Conditionals can be nested. A graph that has one can have one executable at a time, and
/// cannot be cloned or be a child.
///
/// It keeps the memory alive without borrowing it, so a body can write the value. Dropping it may
/// block if dropping that memory may.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::Device;
/// use cuda_graph::{Conditional, Graph};
/// use cuda_mem::Buffer;
///
/// let stream = Device::open(0)?.new_stream()?;
/// let choice = Buffer::from_slice(&stream, &[2])?;
/// let mut x = Buffer::zeros(&stream, 1)?;
/// let (graph, ()) = Graph::capture(&stream, |stream| {
///     Conditional::switch(&choice, 3)?.capture(stream, |stream, case| x.fill(stream, 10 * case))
/// })?;
/// graph.instantiate()?.launch(&stream)?;
/// assert_eq!(x.get(&stream, 0)?, 20);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[doc(alias = "cuGraphConditionalHandleCreate", alias = "cudaGraphSetConditional")]
pub struct Conditional {
    value: OwnedSlice<u32>,
    type_: Type,
    count: u32,
}

impl Conditional {
    /// Runs its one body if the value is not 0.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] unless `value` has one element.
    #[doc(alias = "if")]
    pub fn when(value: &DeviceSlice<u32>) -> Result<Self> {
        Self::new(value, Type::CU_GRAPH_COND_TYPE_IF, 1)
    }

    /// Runs body 0 if the value is not 0, and otherwise body 1. Needs CUDA 12.8.
    ///
    /// # Errors
    ///
    /// As [`when`](Self::when), and [`ErrorKind::Unsupported`] with an older driver.
    pub fn if_else(value: &DeviceSlice<u32>) -> Result<Self> {
        Self::new(value, Type::CU_GRAPH_COND_TYPE_IF, 2)
    }

    /// Runs its one body for as long as the value is not 0, which is looked at before each round.
    ///
    /// # Errors
    ///
    /// As [`when`](Self::when).
    pub fn repeat_while(value: &DeviceSlice<u32>) -> Result<Self> {
        Self::new(value, Type::CU_GRAPH_COND_TYPE_WHILE, 1)
    }

    /// Runs the one of `count` bodies, at most 65,536, whose number is the value, if there is one.
    /// Needs CUDA 12.8.
    ///
    /// # Errors
    ///
    /// As [`if_else`](Self::if_else), and [`ErrorKind::InvalidArgument`] if `count` is 0 or too
    /// large.
    pub fn switch(value: &DeviceSlice<u32>, count: u32) -> Result<Self> {
        Self::new(value, Type::CU_GRAPH_COND_TYPE_SWITCH, count)
    }

    fn new(value: &DeviceSlice<u32>, type_: Type, count: u32) -> Result<Self> {
        if value.len() != 1 || !(1..=MOST_BODIES).contains(&count) {
            let len = value.len();
            return Err(invalid(format!(
                "a conditional has 1 value and 1 to {MOST_BODIES} bodies, not {len} and {count}"
            )));
        }
        if (count > 1 || type_ == Type::CU_GRAPH_COND_TYPE_SWITCH) && driver_version()? < (12, 8) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "`else` and `switch` need a driver for CUDA 12.8",
            ));
        }
        Ok(Self { value: ext::memory::retain(value), type_, count })
    }

    /// Adds it to the capture of `stream`. `body` is called once for each body, with a stream that
    /// is captured into that body and with its number. Meanwhile the capture's other streams take
    /// no work.
    ///
    /// The first conditional on a device loads a module, and so may block until running kernels
    /// have finished.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`] unless the stream is being captured. [`ErrorKind::Unsupported`] for a
    /// partition's stream, and [`ErrorKind::InvalidArgument`] if the stream's device cannot reach
    /// the value. After an error of `body`, the capture fails when it ends.
    #[doc(alias = "cuStreamBeginCaptureToGraph")]
    pub fn capture(
        &self,
        stream: &Stream,
        mut body: impl FnMut(&Stream, u32) -> Result<()>,
    ) -> Result<()> {
        let (graph, device) = (capture::graph_of(stream)?, stream.device());
        if let Some(partition) = stream.partition() {
            let message = format!("a conditional cannot be kept to {partition:?}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let kernel = self.test_for(device)?;
        // SAFETY: the graph is being captured by this thread.
        let handle = unsafe { new_handle(device, graph) }?;
        // SAFETY: the kernel reads one value, and the handle is of the graph that it goes into.
        let test = |stream: &Stream| unsafe {
            kernel.launch(stream, Grid::new([1], [1]), (handle, &self.value))
        };

        let mut graphs = Vec::new();
        let mut add = || {
            test(stream)?;
            let captured_test = capture::last_node(stream)?;
            // SAFETY: the handle is of the stream's graph, and the driver has filled in the bodies.
            unsafe {
                capture::add_node(
                    stream,
                    &Uses::default(),
                    &mut self.params(device, handle),
                    |params| {
                        let bodies = Bodies { captured_test, ..self.bodies(params) };
                        graphs = bodies.graphs.clone();
                        Note::Conditional(bodies)
                    },
                )
            }?;
            graphs.iter().zip(0..).try_for_each(|(graph, number)| {
                let work = |stream: &Stream| {
                    body(stream, number)
                        .and_then(|()| if self.is_loop() { test(stream) } else { Ok(()) })
                };
                // SAFETY: it is a body of the node that was just added.
                unsafe { capture::capture_body(stream, graph.get(), self.is_loop(), work) }
            })
        };
        add().inspect_err(|_| capture::abandon(stream))
    }

    fn is_loop(&self) -> bool {
        self.type_ == Type::CU_GRAPH_COND_TYPE_WHILE
    }

    /// The kernel that reads the value. Like the context, it stays for as long as the process.
    fn test_for(&self, device: &Device) -> Result<Test> {
        static LOADED: Mutex<Vec<(Device, Test)>, { rank::CONDITIONAL_KERNELS }> =
            Mutex::new(Vec::new());
        ext::base::check()?;
        if !self.value.is_reachable_from(device) {
            return Err(invalid(format!(
                "a conditional on {device:?} cannot reach {:?}",
                self.value
            )));
        }
        let mut loaded = LOADED.lock();
        if let Some((_, kernel)) = loaded.iter().find(|(own, _)| own == device) {
            return Ok(kernel.clone());
        }
        let kernel: Test =
            Module::load(device, &Image::from_ptx(TEST)?)?.kernel("test_condition")?;
        loaded.push((device.clone(), kernel.clone()));
        Ok(kernel)
    }

    fn params(&self, device: &Device, handle: u64) -> sys::CUgraphNodeParams {
        raw::params(sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL, |p| {
            (p.conditional.handle, p.conditional.ctx) = (handle, device.as_raw());
            (p.conditional.type_, p.conditional.size) = (self.type_, self.count);
        })
    }

    /// # Safety
    ///
    /// `params` must be its own, with which a node has just been added.
    unsafe fn bodies(&self, params: &sys::CUgraphNodeParams) -> Bodies {
        // SAFETY: the driver has pointed it at a graph for each body.
        let graphs = unsafe {
            slice::from_raw_parts(
                params.__bindgen_anon_1.conditional.phGraph_out,
                self.count as usize,
            )
        };
        Bodies {
            graphs: graphs.iter().copied().map(Handle::new).collect(),
            type_: self.type_,
            captured_test: None,
            test: None,
        }
    }
}

/// A handle whose value is 0 in each replay until a test sets it.
///
/// # Safety
///
/// `graph` must be live, and no other thread be using it.
unsafe fn new_handle(device: &Device, graph: sys::CUgraph) -> Result<u64> {
    let flags = sys::CU_GRAPH_COND_ASSIGN_DEFAULT;
    // SAFETY: the caller vouches for the graph, and the pointer is valid for a write.
    let create = |handle: &mut _| unsafe {
        sys::cuGraphConditionalHandleCreate(handle, graph, device.as_raw(), 0, flags)
    };
    ext::device::enter(device, || raw::answer(create))
}

impl Graph {
    /// Adds `conditional`, whose value is read after `after`, and returns its node. `body` is
    /// called once for each body, with its number. What it adds to the graph goes into that body.
    ///
    /// The first conditional on a device loads a module, and so may block until running kernels
    /// have finished.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add), or that of `body`. Then, as after a panic, it is removed again.
    pub fn add_conditional(
        &mut self,
        conditional: &Conditional,
        after: &[Node],
        mut body: impl FnMut(&mut Self, u32) -> Result<()>,
    ) -> Result<Node> {
        let (device, kernel) = (self.device().clone(), conditional.test_for(self.device())?);
        let mut table = self.lock()?;
        // A handle with no node would spoil the graph, so all else is checked first.
        table.predecessors(after, &Uses::default())?;
        // SAFETY: the graph is locked, the handle is its own, and the driver fills in the bodies.
        let (handle, index) = unsafe {
            let handle = new_handle(&device, table.graph_of(table.open))?;
            let mut params = conditional.params(&device, handle);
            let added =
                table.add(&mut params, &Uses::default(), LaunchOptions::default(), None, &[]);
            let index = added.inspect_err(|_| table.is_spoiled = true)?;
            table.entry_mut(index).bodies = Some(conditional.bodies(&params));
            (handle, index)
        };
        let (node, outer) = (table.node(index), table.open);
        drop(table);

        // It has the table by a handle of its own, since `body` could swap the graph for another.
        let mut open = Open { table: self.table.clone(), index, outer, is_complete: false };
        // SAFETY: the kernel reads one value, and the handle is of the graph that it goes into.
        let test =
            || unsafe { Task::kernel(&kernel, Grid::new([1], [1]), (handle, &conditional.value)) };
        let first_test = self.add(test()?, after)?;
        self.lock()?
            .entry_mut(index)
            .bodies
            .iter_mut()
            .for_each(|bodies| bodies.test = Some(first_test.index));
        self.add_edge(first_test, node)?;
        for number in 0..conditional.count {
            self.lock()?.open = Some((index, number as usize));
            body(self, number)?;
            self.lock()?.index(node)?;
            if conditional.is_loop() {
                let ends = self.lock()?.ends();
                self.add(test()?, &ends)?;
            }
        }
        open.is_complete = true;
        Ok(node)
    }
}

/// Closes a conditional that is being added to a graph, and removes it unless it is complete.
struct Open {
    table: Arc<Mutex<Table, { rank::GRAPH }>>,
    index: usize,
    outer: Option<Body>,
    is_complete: bool,
}

impl Drop for Open {
    fn drop(&mut self) {
        let mut released = Vec::new();
        let mut table = self.table.lock();
        table.open = self.outer;
        if !self.is_complete {
            // SAFETY: the graph goes back to what it was before, but for edges that were asked for.
            let removed = retry_once(|| unsafe { table.remove(self.index, &mut released) });
            table.is_spoiled |= removed.is_err();
        }
    }
}

impl fmt::Debug for Conditional {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {:?}", keyword(self.type_, self.count as usize), self.value)
    }
}
