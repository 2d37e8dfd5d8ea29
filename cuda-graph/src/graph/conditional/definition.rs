//! [`Conditional`], its constructors, and the parameters of its node.

use std::{fmt, slice};

use cuda_driver::ext::base::{Handle, invalid};
use cuda_driver::{Device, DeviceSlice, OwnedSlice, driver_version, ext};
use cuda_sys::driver::{self as sys, CUgraphConditionalNodeType as Type};
use cuda_sys::{Error, ErrorKind, Result};

use super::kernel::{ConditionKernel, condition_kernel};
use crate::raw::{self, Bodies, conditional_keyword};

/// This is far more than any program needs, but it catches a count that is plainly a mistake.
const MAX_BODIES: u32 = 1 << 16;

/// A branch or a loop in a graph. The device decides what to run by reading one `u32` from memory.
///
/// Add a conditional to a capture with [`capture`](Self::capture), or to a graph with
/// [`Graph::add_conditional`](crate::Graph::add_conditional). Both add a kernel that reads the
/// value, and then the conditional node. Conditionals can be nested. A graph with a conditional can
/// have only one executable at a time, and cannot be cloned or be the child of another graph.
///
/// A `Conditional` keeps the value's memory alive without borrowing it, so a body can write the
/// value. Dropping the `Conditional` may block if dropping that memory may block.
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
#[doc(alias = "cudaGraphConditionalHandleCreate")]
pub struct Conditional {
    pub(super) value: OwnedSlice<u32>,
    type_: Type,
    pub(super) body_count: u32,
}

impl Conditional {
    /// A conditional that runs its one body if the value is not 0.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] unless `value` has one element.
    #[doc(alias = "if")]
    pub fn when(value: &DeviceSlice<u32>) -> Result<Self> {
        Self::new(value, Type::CU_GRAPH_COND_TYPE_IF, 1)
    }

    /// A conditional that runs body 0 if the value is not 0, and otherwise body 1. Needs CUDA 12.8.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] unless `value` has one element, and
    /// [`ErrorKind::Unsupported`] with an older driver.
    pub fn if_else(value: &DeviceSlice<u32>) -> Result<Self> {
        Self::new(value, Type::CU_GRAPH_COND_TYPE_IF, 2)
    }

    /// A loop that runs its one body for as long as the value is not 0. The value is read before
    /// each iteration.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] unless `value` has one element.
    pub fn repeat_while(value: &DeviceSlice<u32>) -> Result<Self> {
        Self::new(value, Type::CU_GRAPH_COND_TYPE_WHILE, 1)
    }

    /// A conditional with `count` bodies, which runs the body whose number is the value. If there
    /// is no such body, it runs none. Needs CUDA 12.8.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] unless `value` has one element and `count` is from 1 to
    /// 65,536. [`ErrorKind::Unsupported`] with an older driver.
    pub fn switch(value: &DeviceSlice<u32>, count: u32) -> Result<Self> {
        Self::new(value, Type::CU_GRAPH_COND_TYPE_SWITCH, count)
    }

    fn new(value: &DeviceSlice<u32>, type_: Type, body_count: u32) -> Result<Self> {
        if value.len() != 1 || !(1..=MAX_BODIES).contains(&body_count) {
            let len = value.len();
            return Err(invalid(format!(
                "a conditional needs 1 value and 1 to {MAX_BODIES} bodies, but was given {len} \
                 and {body_count}"
            )));
        }
        let needs_12_8 = body_count > 1 || type_ == Type::CU_GRAPH_COND_TYPE_SWITCH;
        if needs_12_8 && driver_version()? < (12, 8) {
            let message = "`if_else` and `switch` need a driver for CUDA 12.8 or later";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self { value: ext::memory::retain(value), type_, body_count })
    }

    pub(super) fn is_loop(&self) -> bool {
        self.type_ == Type::CU_GRAPH_COND_TYPE_WHILE
    }

    /// The kernel that reads the value on `device`. Fails if that device cannot reach the value.
    pub(super) fn kernel_for(&self, device: &Device) -> Result<ConditionKernel> {
        ext::base::check()?;
        if !self.value.is_reachable_from(device) {
            let message = format!("a conditional on {device:?} cannot reach {:?}", self.value);
            return Err(invalid(message));
        }
        condition_kernel(device)
    }

    /// The parameters of the conditional node, which takes its value from `handle`.
    pub(super) fn params(&self, device: &Device, handle: u64) -> sys::CUgraphNodeParams {
        raw::node_params(sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL, |params| {
            params.conditional.handle = handle;
            params.conditional.ctx = device.as_raw();
            params.conditional.type_ = self.type_;
            params.conditional.size = self.body_count;
        })
    }

    /// Reads the bodies that the driver has created for a new conditional node.
    ///
    /// # Safety
    ///
    /// `params` must come from [`params`](Self::params), and a node must just have been added with
    /// them.
    pub(super) unsafe fn read_bodies(&self, params: &sys::CUgraphNodeParams) -> Bodies {
        // SAFETY: adding the node has pointed `phGraph_out` at an array with a graph for each body.
        let graphs = unsafe {
            let first = params.__bindgen_anon_1.conditional.phGraph_out;
            slice::from_raw_parts(first, self.body_count as usize)
        };
        Bodies {
            graphs: graphs.iter().copied().map(Handle::new).collect(),
            type_: self.type_,
            captured_condition_node: None,
            condition_node: None,
        }
    }
}

impl fmt::Debug for Conditional {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keyword = conditional_keyword(self.type_, self.body_count as usize);
        write!(f, "{keyword} on {:?}", self.value)
    }
}
