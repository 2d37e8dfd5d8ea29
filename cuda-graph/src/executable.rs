//! Graphs that are ready to replay.

use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, mem};

use cuda_driver::ext::{self, Leased, Uses};
use cuda_driver::{Device, Stream};
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use crate::instance::{Instance, Refusal};
use crate::kind::noun;
use crate::table::{Entry, Table};
use crate::{ErrorKind, Graph, Node, Result, Task, invalid};

const CAN_BE_DISABLED: [Type; 3] = [
    Type::CU_GRAPH_NODE_TYPE_KERNEL,
    Type::CU_GRAPH_NODE_TYPE_MEMCPY,
    Type::CU_GRAPH_NODE_TYPE_MEMSET,
];

/// A graph that can be replayed on any stream of its device.
///
/// It keeps alive all that its nodes use, and each replay is ordered against other streams' uses of
/// that. It can be changed or dropped while replays are queued: they run as they were, and what
/// they use lives until they have finished. That blocks only if it lets go of the last handle to
/// something whose drop does.
#[doc(alias = "cuGraphExecDestroy")]
pub struct Executable {
    device: Device,
    instance: Instance,
    /// The graph that it was made from, whose nodes name its own.
    table: Arc<Mutex<Table>>,
    /// What each node uses, by its index.
    uses: Vec<Uses>,
    /// What is used by no one node that is known.
    loose: Uses,
    /// All of those, once it has been launched. The lock is also the driver's executable's.
    leased: Mutex<Option<Leased>>,
}

impl Graph {
    /// An executable of the graph as it is now. Later edits do not change it, and it can outlive
    /// the graph.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if the graph has a conditional and an executable already. A graph
    /// that is not fit to run gives [`ErrorKind::InvalidArgument`] while a conditional is being
    /// added to it, and [`ErrorKind::Other`] after an edit that failed and could not be undone.
    #[doc(alias = "cuGraphInstantiate", alias = "cuGraphInstantiateWithFlags")]
    pub fn instantiate(&self) -> Result<Executable> {
        let (table, device) = (self.finished()?, self.device().clone());
        // SAFETY: the graph is locked, and keeps what it uses.
        let instance = unsafe { Instance::new(&device, table.raw.get(), table.has_priorities()) };
        let instance = instance.map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error.context(
                "instantiating a graph, which can have one \
             executable at a time if it has a conditional",
            ),
            _ => error,
        })?;
        let uses = table.entries.iter().map(|entry| entry.as_ref().map(|entry| entry.uses.clone()));
        let (uses, loose) = (uses.map(Option::unwrap_or_default).collect(), table.loose.clone());
        Ok(Executable {
            device,
            instance,
            table: self.table.clone(),
            uses,
            loose,
            leased: None.into(),
        })
    }
}

impl Executable {
    /// Queues a replay on `stream`. Does not block. Replays of one executable never run together.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::HeldByHost`] if the host holds a guard on memory that it uses,
    /// [`ErrorKind::InvalidArgument`] for another device's stream, and [`ErrorKind::Capture`] if
    /// `stream` is being captured.
    #[doc(alias = "cuGraphLaunch", alias = "replay")]
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        ext::check().and(self.instance.check_stream(stream))?;
        let mut leased = ext::lock(&self.leased);
        let leased = leased
            .get_or_insert_with(|| Leased::new(Uses::union(self.uses.iter().chain([&self.loose]))));
        // SAFETY: it is locked, and `replay` orders the stream for all that it keeps.
        leased.replay(stream, || unsafe { self.instance.launch(stream) })
    }

    /// Queues sending it to the device, which its first replay would otherwise do. Does not block.
    ///
    /// # Errors
    ///
    /// As [`launch`](Self::launch), but for guards.
    #[doc(alias = "cuGraphUpload")]
    pub fn upload(&self, stream: &Stream) -> Result<()> {
        ext::check().and(self.instance.check_stream(stream))?;
        let _locked = ext::lock(&self.leased);
        // It waits for earlier replays, which may be on other streams.
        stream.hand_off()?;
        // SAFETY: both handles are live, and it is locked.
        Uses::default()
            .replay(stream, || unsafe { sys::cuGraphUpload(self.instance.get(), stream.as_raw()) })
    }

    /// Makes `node` do `task` in later replays, and lets go of what it used. `node` is one of the
    /// graph that this was instantiated from, also after an update. That graph does not change.
    ///
    /// # Errors
    ///
    /// As [`Graph::set`], and [`ErrorKind::InvalidArgument`] if a copy or a fill moves to another
    /// kind of memory, or the node is newer than the executable.
    ///
    /// # Safety
    ///
    /// As [`Graph::set`].
    #[doc(alias = "cuGraphExecNodeSetParams", alias = "cuGraphExecKernelNodeSetParams")]
    pub unsafe fn set(&mut self, node: Node, mut task: Task) -> Result<()> {
        self.change(node, |entry| {
            entry.check_change(&self.device, &task)?;
            // SAFETY: the parameters are the task's, whose uses the node gets.
            task.with_params(&self.device, |params| unsafe {
                sys::cuGraphExecNodeSetParams(self.instance.get(), entry.raw.get(), params)
            })
        })?;
        if self.uses[node.index] != task.uses {
            mem::swap(&mut self.uses[node.index], &mut task.uses);
            self.end_lease();
        }
        Ok(())
    }

    /// Says whether a kernel, a copy or a fill runs in later replays. If not, it still orders the
    /// nodes around it and keeps what it uses. Updates leave that as it is.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] for any other node.
    #[doc(alias = "cuGraphNodeSetEnabled")]
    pub fn set_enabled(&mut self, node: Node, is_enabled: bool) -> Result<()> {
        self.change(node, |entry| {
            if !CAN_BE_DISABLED.contains(&entry.type_) {
                let kind = noun(entry.type_);
                return Err(invalid(format!(
                    "only kernels, copies and fills can be disabled, and this is `{kind}`"
                )));
            }
            let (executable, node) = (self.instance.get(), entry.raw.get());
            // SAFETY: both handles are live, and the node's parameters stay as they are.
            unsafe { sys::cuGraphNodeSetEnabled(executable, node, is_enabled.into()) }
        })
    }

    /// Makes later replays do what `graph` does, which is far cheaper than instantiating that. It
    /// must have the same kinds of nodes and the same edges, added in the same order.
    ///
    /// What it used before is let go. What `graph` uses is kept until the next update.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::GraphMismatch`], with the reason. [`ErrorKind::InvalidArgument`] for another
    /// device's graph, and as [`Graph::instantiate`] for one that is not fit to run. After any
    /// error nothing has changed.
    #[doc(alias = "cuGraphExecUpdate")]
    pub fn update(&mut self, graph: &Graph) -> Result<()> {
        if *graph.device() != self.device {
            return Err(invalid(format!("an {self:?} cannot be updated from a {graph:?}")));
        }
        let table = graph.finished()?;
        // SAFETY: the graph is locked, and what it uses is kept below.
        let updated = unsafe { self.instance.update(table.raw.get(), table.has_priorities()) };
        if let Err(Refusal(error, node)) = updated {
            let culprit = table.live().find(|(_, entry)| entry.raw.get() == node);
            let at =
                culprit.and_then(|(index, _)| Some((table.node(index), table.kind(index).ok()?)));
            let at = at.map_or_else(String::new, |(node, kind)| {
                format!(" at {node:?} ({})", kind.to_string().replace('\n', ", "))
            });
            return Err(error.context(format!("updating an executable graph{at}")));
        }
        // The driver does not say which node it has paired with which.
        let loose = table.uses();
        drop(table);
        let none = vec![Uses::default(); self.uses.len()];
        let _old = (mem::replace(&mut self.loose, loose), mem::replace(&mut self.uses, none));
        self.end_lease();
        Ok(())
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The driver's executable graph. A replay through it is not tracked.
    pub fn as_raw(&self) -> sys::CUgraphExec {
        self.instance.get()
    }

    /// Calls `change` with the context current, and with the node as its graph has it.
    fn change(&self, node: Node, change: impl FnOnce(&Entry) -> Result<()>) -> Result<()> {
        ext::check()?;
        let table = ext::lock(&self.table);
        let index = table.index(node)?;
        if index >= self.uses.len() {
            return Err(invalid(format!("{node:?} was added after the graph was instantiated")));
        }
        ext::enter(&self.device, || change(table.entry(index)))
            .map_err(|error| error.context(format!("changing {node:?}")))
    }

    fn end_lease(&mut self) {
        *self.leased.get_mut().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "executable graph of {:?}", self.device)
    }
}
