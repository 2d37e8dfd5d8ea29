//! Disabling and enabling the nodes of an executable.
//!
//! Once the driver has disabled a fill, the nodes after that fill stop waiting for earlier work. So
//! we never have it disable one. The node is set to a *placeholder* instead, which fills a spare
//! byte that nothing reads.

use cuda_driver::ext::base::invalid;
use cuda_mem::Buffer;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};
use cuda_sys::{Error, ErrorKind, Result};

use super::state::Executable;
use crate::graph::{Entry, Node, Task};
use crate::raw::{self, Fill, RawExecutable, node_type_name};

const CAN_BE_DISABLED: [Type; 3] = [
    Type::CU_GRAPH_NODE_TYPE_KERNEL,
    Type::CU_GRAPH_NODE_TYPE_MEMCPY,
    Type::CU_GRAPH_NODE_TYPE_MEMSET,
];

impl Executable {
    /// Sets whether a kernel, a copy or a fill runs in later replays.
    ///
    /// A disabled node still orders the nodes around it, and still keeps alive what it uses. It
    /// stays disabled through updates. If a buffer was allocated in the capture, and only disabled
    /// nodes write some part of it, that part has arbitrary values.
    ///
    /// The first time that a fill is disabled, this allocates one byte from the default resource.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidArgument`] for any other kind of node, and for a node that was added
    ///   after the graph was instantiated, has been removed, or belongs to another graph.
    /// - [`ErrorKind::Unsupported`] for disabling a cooperative kernel or an
    ///   [unaligned 2-byte fill](Task::fill), because the driver gets those wrong.
    /// - `Unsupported` for disabling a fill that has several rows, or any fill after an
    ///   [`update`](Self::update) from a graph whose nodes or edges were added in another order.
    #[doc(alias = "cuGraphNodeSetEnabled")]
    #[doc(alias = "cudaGraphNodeSetEnabled")]
    pub fn set_enabled(&mut self, node: Node, is_enabled: bool) -> Result<()> {
        if !is_enabled {
            self.ensure_placeholder(node)?;
        }
        self.with_node(node, |entry, state| {
            if !CAN_BE_DISABLED.contains(&entry.type_) {
                let kind = node_type_name(entry.type_);
                return Err(invalid(format!(
                    "only kernels, copies and fills can be disabled, but this node is `{kind}`"
                )));
            }
            if is_enabled == state.is_enabled {
                return Ok(());
            }
            // SAFETY: `with_node` passes the entry that identifies the node, with its table locked.
            // The executable keeps alive what the fill and the placeholder write.
            unsafe {
                if is_enabled {
                    enable_node(&self.raw, entry, state.fill)
                } else {
                    disable_node(&self.raw, entry, state.fill, state.placeholder.as_ref())
                }
            }
        })?;
        self.node_mut(node).is_enabled = is_enabled;
        Ok(())
    }

    /// Gives `node` a placeholder, if it is a fill that has none yet.
    fn ensure_placeholder(&mut self, node: Node) -> Result<()> {
        let needs_placeholder = self
            .with_node(node, |_, state| Ok(state.fill.is_some() && state.placeholder.is_none()))?;
        if needs_placeholder {
            let mut byte = Buffer::uninit(&self.device.new_stream()?, 1)?;
            let mut task = Task::fill(&mut byte, 0_u8)?;
            task.check(&self.device, false)?;
            task.uses.ignore_age();
            self.node_mut(node).placeholder = Some(task);
            self.clear_cached_uses();
        }
        Ok(())
    }
}

/// Makes a node do nothing. A fill node needs its `fill` to be known, and needs a `placeholder`.
///
/// # Safety
///
/// `entry` must belong to the graph that `executable` was instantiated from. That graph must be
/// locked, the context must be current, and no other thread may be using `executable`. The caller
/// must keep `placeholder` alive.
pub(super) unsafe fn disable_node(
    executable: &RawExecutable,
    entry: &Entry,
    fill: Option<Fill>,
    placeholder: Option<&Task>,
) -> Result<()> {
    let unsupported = |message| Err(Error::new(ErrorKind::Unsupported, message));
    let node = entry.raw.get();
    if let Some(fill) = fill.filter(Fill::is_one_row)
        && let Some(placeholder) = placeholder
    {
        // The node could not be changed back to such a fill.
        if fill.needs_instantiation() {
            return unsupported(
                "a fill with a 2-byte value can be disabled only if it starts and ends at \
                 multiples of 4 bytes",
            );
        }
        // SAFETY: the caller promises that the node is the executable's, and keeps the placeholder.
        let set = |params: &mut _| unsafe { executable.set_node(node, params) };
        return placeholder.with_params(executable.device(), set);
    }
    if entry.type_ == Type::CU_GRAPH_NODE_TYPE_MEMSET {
        return unsupported(
            "a fill cannot be disabled if it has several rows, or after an update from a graph \
             whose nodes or edges were added in another order",
        );
    }
    // SAFETY: the node is live and its graph is locked. Only a kernel node is asked.
    if entry.type_ == Type::CU_GRAPH_NODE_TYPE_KERNEL && unsafe { raw::is_cooperative(node) }? {
        return unsupported(
            "a cooperative kernel cannot be disabled, because the driver would fault at the next \
             launch; put it in a conditional instead",
        );
    }
    // SAFETY: the caller promises that the node is the executable's, and that nobody else uses it.
    unsafe { sys::cuGraphNodeSetEnabled(executable.get(), node, 0) }
}

/// Undoes [`disable_node`].
///
/// # Safety
///
/// As for `disable_node`. The caller must also keep alive what `fill` writes.
unsafe fn enable_node(executable: &RawExecutable, entry: &Entry, fill: Option<Fill>) -> Result<()> {
    let node = entry.raw.get();
    // SAFETY: the caller promises that the node is the executable's, and keeps the fill's memory.
    unsafe {
        match fill {
            Some(fill) => executable.set_node(node, &mut fill.params(executable.device())),
            None => sys::cuGraphNodeSetEnabled(executable.get(), node, 1),
        }
    }
}
