//! Changing one node of an executable.

use std::mem;

use cuda_driver::ext;
use cuda_driver::ext::base::invalid;
use cuda_mem::Buffer;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};
use cuda_sys::{Error, ErrorKind, Result};

use super::replay::{Executable, Slot};
use crate::graph::{Entry, Node, Task, Work};
use crate::raw::{self, Detail, Fill, Instance, Settings, noun};

const CAN_BE_DISABLED: [Type; 3] = [
    Type::CU_GRAPH_NODE_TYPE_KERNEL,
    Type::CU_GRAPH_NODE_TYPE_MEMCPY,
    Type::CU_GRAPH_NODE_TYPE_MEMSET,
];

impl Executable {
    /// Makes `node` do `task` in later replays, and lets go of what it used. `node` is one of the
    /// graph that this was instantiated from, also after an update. That graph does not change.
    ///
    /// # Errors
    ///
    /// As [`Graph::set`](crate::Graph::set), and [`ErrorKind::InvalidArgument`] if a copy or a fill
    /// moves to another kind of memory, a kernel's cluster size changes, the task is an
    /// [unaligned 2-byte fill](Task::fill), or the node is newer than the executable.
    ///
    /// # Safety
    ///
    /// As [`Graph::set`](crate::Graph::set).
    #[doc(alias = "cuGraphExecNodeSetParams", alias = "cuGraphExecKernelNodeSetParams")]
    pub unsafe fn set(&mut self, node: Node, mut task: Task) -> Result<()> {
        let fill = if let Work::Fill(fill) = task.work { Some(fill) } else { None };
        let fixed_fill = fill.filter(Fill::needs_instantiation);
        self.change(node, |entry, slot| {
            entry.check_change(&self.device, &task)?;
            let children = match &task.work {
                // SAFETY: the graph is the task's own.
                Work::Child(graph, ..) => unsafe { Settings::of_graph(graph.get(), Detail::All) }?,
                _ => Vec::new(),
            };
            let settings = &slot.fixed.settings;
            let refuse = |change: &str| {
                Err(invalid(format!(
                    "an executable's node cannot be set to {change}; set it in the graph, and call \
                     `update`"
                )))
            };
            if task.cluster() != settings.cluster {
                refuse("a kernel with another cluster size")
            } else if children != settings.children {
                refuse(
                    "a child with other kinds of nodes, launch options or unaligned 2-byte fills",
                )
            } else if fixed_fill.is_some() && fixed_fill != settings.fill {
                refuse("a fill with a 2-byte value that does not start and end at multiples of 4")
            } else if slot.is_disabled_fill() {
                Ok(())
            } else {
                // SAFETY: the parameters are the task's, whose uses the node gets.
                task.with_params(&self.device, |params| unsafe { self.instance.set(entry, params) })
            }
        })?;
        let slot = self.slot_mut(node);
        (slot.fill, slot.fixed.settings.fill) = (fill, fixed_fill);
        if slot.uses != task.uses {
            mem::swap(&mut slot.uses, &mut task.uses);
            self.end_lease();
        }
        Ok(())
    }

    /// Says whether a kernel, a copy or a fill runs in later replays. If not, it still orders the
    /// nodes around it and keeps what it uses. Updates leave that as it is. A buffer that the
    /// capture made has no particular values where only disabled nodes write it.
    ///
    /// The first time that a fill is disabled, it takes one byte from the default resource.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] for any other node. [`ErrorKind::Unsupported`] for disabling
    /// a cooperative kernel or an [unaligned 2-byte fill](Task::fill), which the driver gets wrong.
    #[doc(alias = "cuGraphNodeSetEnabled")]
    pub fn set_enabled(&mut self, node: Node, is_enabled: bool) -> Result<()> {
        if !is_enabled {
            self.make_stand_in(node)?;
        }
        self.change(node, |entry, slot| {
            if !CAN_BE_DISABLED.contains(&entry.type_) {
                let kind = noun(entry.type_);
                return Err(invalid(format!(
                    "only kernels, copies and fills can be disabled, and this is `{kind}`"
                )));
            }
            // SAFETY: the graph is locked, and the slot keeps what its fill and its stand-in use.
            unsafe {
                match (slot.is_enabled, is_enabled) {
                    (true, false) => {
                        self.instance.disable(entry, slot.fill, slot.stand_in.as_ref())
                    }
                    (false, true) => self.instance.enable(entry, slot.fill),
                    _ => Ok(()),
                }
            }
        })?;
        self.slot_mut(node).is_enabled = is_enabled;
        Ok(())
    }

    /// Gives `node` its stand-in, if it is a fill that has none.
    fn make_stand_in(&mut self, node: Node) -> Result<()> {
        if self.change(node, |_, slot| Ok(slot.fill.is_some() && slot.stand_in.is_none()))? {
            let mut byte = Buffer::uninit(&self.device.new_stream()?, 1)?;
            let mut task = Task::fill(&mut byte, 0_u8)?;
            task.check(&self.device, false)?;
            task.uses.ignore_age();
            self.slot_mut(node).stand_in = Some(task);
            self.end_lease();
        }
        Ok(())
    }

    /// Calls `change` with the context current, and with the node as the instance's graph has it.
    fn change<R>(&self, node: Node, change: impl FnOnce(&Entry, &Slot) -> Result<R>) -> Result<R> {
        ext::base::check()?;
        let index = self.table.lock().index(node)?;
        let Some(slot) = self.nodes.get(&index) else {
            return Err(invalid(format!("{node:?} was added after the graph was instantiated")));
        };
        let source = self.source.as_ref().unwrap_or(&self.table).lock();
        let index = source.index(source.node(slot.source_index))?;
        ext::device::enter(&self.device, || change(source.entry(index), slot))
            .map_err(|error| error.context(format!("changing {node:?}")))
    }

    fn slot_mut(&mut self, node: Node) -> &mut Slot {
        self.nodes.get_mut(&node.index).expect("`change` has found it")
    }
}

impl Slot {
    pub(super) fn is_disabled_fill(&self) -> bool {
        !self.is_enabled && self.fill.is_some()
    }
}

/// For each of these, `entry` must be of the graph that the instance was made from, with that graph
/// locked and the context current. No other thread may be using the instance.
impl Instance {
    /// # Safety
    ///
    /// As above, and the caller must keep alive what `params` refer to.
    unsafe fn set(&self, entry: &Entry, params: &mut sys::CUgraphNodeParams) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { sys::cuGraphExecNodeSetParams(self.get(), entry.raw.get(), params) }
    }

    /// Makes a node do nothing. Once the driver has disabled a fill, the nodes after it no longer
    /// wait for earlier work. So a fill is changed to its `stand_in`, which sets a byte of its own.
    ///
    /// # Safety
    ///
    /// As above, and the caller must keep `stand_in`.
    pub(super) unsafe fn disable(
        &self,
        entry: &Entry,
        fill: Option<Fill>,
        stand_in: Option<&Task>,
    ) -> Result<()> {
        let refuse = |message| Err(Error::new(ErrorKind::Unsupported, message));
        // SAFETY: as the caller promises, and only a kernel is asked whether it is cooperative.
        unsafe {
            match (entry.type_, fill.filter(Fill::is_one_row).zip(stand_in)) {
                (_, Some((fill, _))) if fill.needs_instantiation() => refuse(
                    "a fill with a 2-byte value can be disabled only if it starts and ends at \
                     multiples of 4 bytes",
                ),
                (_, Some((_, task))) => {
                    task.with_params(self.device(), |params| self.set(entry, params))
                }
                (Type::CU_GRAPH_NODE_TYPE_MEMSET, None) => refuse(
                    "a fill cannot be disabled if it has several rows, or after an update from a \
                     graph whose nodes or edges were added in another order",
                ),
                (Type::CU_GRAPH_NODE_TYPE_KERNEL, _) if raw::is_cooperative(entry.raw.get())? => {
                    refuse(
                        "a cooperative kernel cannot be disabled, since the driver would fault at \
                         the next launch; put it in a conditional instead",
                    )
                }
                _ => sys::cuGraphNodeSetEnabled(self.get(), entry.raw.get(), 0),
            }
        }
    }

    /// Undoes [`disable`](Self::disable).
    ///
    /// # Safety
    ///
    /// As above, and the caller must keep alive what `fill` writes.
    unsafe fn enable(&self, entry: &Entry, fill: Option<Fill>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match fill {
                Some(fill) => self.set(entry, &mut fill.params(self.device())),
                None => sys::cuGraphNodeSetEnabled(self.get(), entry.raw.get(), 1),
            }
        }
    }
}
