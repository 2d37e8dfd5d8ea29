//! What a node is to do.

use std::fmt;

use cuda_driver::ext::base::{Handle, invalid};
use cuda_driver::ext::nodes::LaunchOptions;
use cuda_driver::ext::uses::{Access, use_of};
use cuda_driver::{
    Args, Device, DeviceSlice, Event, Kernel, Launch, MemoryKind, Pod, Signature, ext,
};
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use crate::raw::{self, Fill, KernelCalls, RawGraph, noun};
use crate::uses::Uses;

/// The work of one node, for [`Graph::add`] and for changing a node.
///
/// It keeps alive what it uses, and borrows nothing. Making one does not block, but dropping it may
/// if dropping what it uses may. Work on no elements is an [empty](Self::empty) task.
#[must_use = "a task does nothing until it is given to a graph"]
pub struct Task {
    pub(crate) work: Work,
    pub(crate) uses: Uses,
}

pub(crate) enum Work {
    Kernel(KernelCalls, LaunchOptions),
    /// With the address of each end, and its kind of memory.
    Copy {
        to: (u64, MemoryKind),
        from: (u64, MemoryKind),
        bytes: usize,
    },
    Fill(Fill),
    Host(sys::CUhostFn, Handle<*mut std::ffi::c_void>),
    /// With the event's device.
    Record(Handle<sys::CUevent>, Device),
    Wait(Handle<sys::CUevent>),
    /// With its device, and whether a kernel in it has a priority.
    Child(RawGraph, Device, bool),
    Empty,
}

impl Task {
    /// A launch, with any of the options of [`Launch`].
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the launch exceeds a limit.
    /// [`Unsupported`](crate::ErrorKind::Unsupported) and
    /// [`TypeMismatch`](crate::ErrorKind::TypeMismatch) as for [`Kernel::launch`].
    ///
    /// # Safety
    ///
    /// As [`Kernel::launch`], for every replay, whatever the buffers hold by then.
    #[doc(alias = "cuGraphAddKernelNode", alias = "cuGraphKernelNodeSetAttribute")]
    pub unsafe fn kernel<'a, S: Signature>(
        kernel: &Kernel<S>,
        launch: impl Into<Launch<'a>>,
        args: impl Args<S>,
    ) -> Result<Self> {
        let task = ext::nodes::describe_launch(kernel, &launch.into(), args, |call, uses| {
            let mut calls = KernelCalls::default();
            // SAFETY: a checked launch has a value of the right size for each parameter.
            unsafe { calls.push(call) };
            let options = call.options.copied().unwrap_or_default();
            Self { work: Work::Kernel(calls, options), uses: Uses::of(uses) }
        })?;
        Ok(task.unwrap_or_else(Self::empty))
    }

    /// A copy of `from` into `to`.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ or the two
    /// overlap.
    #[doc(alias = "cuGraphAddMemcpyNode")]
    pub fn copy<T: Pod>(to: &mut DeviceSlice<T>, from: &DeviceSlice<T>) -> Result<Self> {
        ext::nodes::check_copy(to, from)?;
        let end = |slice: &DeviceSlice<T>| (slice.address(), slice.kind());
        let work = Work::Copy { to: end(to), from: end(from), bytes: to.byte_len() };
        Ok(if to.byte_len() == 0 {
            Self::empty()
        } else {
            Self { work, uses: Uses::of(&[use_of(from, Access::Read), use_of(to, Access::Write)]) }
        })
    }

    /// Setting every element of `to` to `value`.
    ///
    /// If the value is two different bytes, and `to` does not start and end at multiples of 4
    /// bytes, this is an *unaligned 2-byte fill*. The driver cannot change an executable's node to
    /// one, so that takes a new instantiation.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless the value repeats every 1, 2
    /// or 4 bytes. Any other takes several nodes, which a captured [`fill`](DeviceSlice::fill)
    /// adds.
    #[doc(alias = "cuGraphAddMemsetNode")]
    pub fn fill<T: Pod>(to: &mut DeviceSlice<T>, value: T) -> Result<Self> {
        if to.byte_len() == 0 {
            return Ok(Self::empty());
        }
        let (address, bytes) = (to.address(), to.byte_len());
        let Some(word) = ext::nodes::repeating_word(address, bytes, bytemuck::bytes_of(&value))
        else {
            return Err(invalid(
                "one node can only fill with a value that repeats every 1, 2 or 4 bytes; capture \
                 the fill instead",
            ));
        };
        let fill = Fill::new(address, bytes, &word);
        Ok(Self { work: Work::Fill(fill), uses: Uses::of(&[use_of(to, Access::Write)]) })
    }

    /// A call of `callback`, under the rules of
    /// [`Stream::host_callback`](cuda_driver::Stream::host_callback).
    #[doc(alias = "cuGraphAddHostNode")]
    pub fn host(callback: impl FnMut() + Send + 'static) -> Self {
        let (params, kept) = ext::nodes::host_node(callback);
        let uses = Uses::from_iter([kept]);
        Self { work: Work::Host(params.fn_, Handle::new(params.userData)), uses }
    }

    /// A recording of `event`. If that has none, it counts as finished until the first replay.
    #[doc(alias = "cuGraphAddEventRecordNode")]
    pub fn record(event: &Event) -> Self {
        let work = Work::Record(Handle::new(event.as_raw()), event.device().clone());
        Self { work, uses: Uses::from_iter([ext::nodes::event_node(event, true)]) }
    }

    /// A wait for what is the latest recording of `event` when the graph is launched, if any.
    #[doc(alias = "cuGraphAddEventWaitNode")]
    pub fn wait(event: &Event) -> Self {
        Self {
            work: Work::Wait(Handle::new(event.as_raw())),
            uses: Uses::from_iter([ext::nodes::event_node(event, false)]),
        }
    }

    /// Nothing, for other nodes to meet at.
    #[doc(alias = "cuGraphAddEmptyNode")]
    pub fn empty() -> Self {
        Self { work: Work::Empty, uses: Uses::default() }
    }

    /// Fails unless a graph of `device` can have it.
    pub(crate) fn check(&self, device: &Device, is_in_body: bool) -> Result<()> {
        self.check_device(device)?;
        match self.work {
            Work::Copy { .. } => self.uses.check_copy(device),
            _ => self.uses.check(device, is_in_body),
        }
    }

    pub(crate) fn check_device(&self, device: &Device) -> Result<()> {
        match &self.work {
            Work::Record(_, own) | Work::Child(_, own, _) if own != device => {
                Err(invalid(format!("a {self:?} of {own:?} cannot be in a graph of {device:?}")))
            }
            _ => Ok(()),
        }
    }

    /// What the node has to keep whatever else is changed. A child has a priority if any of its
    /// kernels has.
    pub(crate) fn options(&self) -> LaunchOptions {
        match self.work {
            Work::Kernel(_, options) => options,
            Work::Child(.., has_priorities) => child_options(has_priorities),
            _ => LaunchOptions::default(),
        }
    }

    /// The blocks in a cluster of its kernel, whether the launch or the kernel says so.
    pub(crate) fn cluster(&self) -> Option<[u32; 3]> {
        if let Work::Kernel(call, _) = &self.work { call.cluster(0) } else { None }
    }

    /// KernelCalls `visit` with the driver's description of it, which is valid until that returns.
    pub(crate) fn with_params<R>(
        &self,
        device: &Device,
        visit: impl FnOnce(&mut sys::CUgraphNodeParams) -> R,
    ) -> R {
        let type_ = self.type_();
        let mut params = match self.work {
            Work::Kernel(ref call, _) => return call.with_params(0, visit),
            Work::Copy { to, from, bytes } => {
                raw::copy_params(device, ext::nodes::describe_copy(to, from, bytes))
            }
            Work::Fill(fill) => fill.params(device),
            Work::Host(function, data) => {
                raw::params(type_, |p| (p.host.fn_, p.host.userData) = (function, data.get()))
            }
            Work::Record(event, _) => raw::params(type_, |p| p.eventRecord.event = event.get()),
            Work::Wait(event) => raw::params(type_, |p| p.eventWait.event = event.get()),
            Work::Child(ref graph, ..) => raw::params(type_, |p| p.graph.graph = graph.get()),
            Work::Empty => raw::params(type_, |_| {}),
        };
        visit(&mut params)
    }

    pub(crate) fn type_(&self) -> Type {
        match self.work {
            Work::Kernel(..) => Type::CU_GRAPH_NODE_TYPE_KERNEL,
            Work::Copy { .. } => Type::CU_GRAPH_NODE_TYPE_MEMCPY,
            Work::Fill(_) => Type::CU_GRAPH_NODE_TYPE_MEMSET,
            Work::Host(..) => Type::CU_GRAPH_NODE_TYPE_HOST,
            Work::Record(..) => Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Work::Wait(_) => Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Work::Child(..) => Type::CU_GRAPH_NODE_TYPE_GRAPH,
            Work::Empty => Type::CU_GRAPH_NODE_TYPE_EMPTY,
        }
    }
}

fn child_options(has_priorities: bool) -> LaunchOptions {
    let mut options = LaunchOptions::default();
    options.priority = has_priorities.then_some(0);
    options
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} task", noun(self.type_()))
    }
}
