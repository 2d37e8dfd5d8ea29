//! Graphs that are ready to replay.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, mem};

use cuda_driver::ext::{self, LaunchOptions, Leased, Uses};
use cuda_driver::{Device, Stream};
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};
use rustc_hash::FxHashMap;

use crate::instance::{Instance, Refusal};
use crate::kind::noun;
use crate::settings::{Extent, Settings};
use crate::table::{Entry, Table};
use crate::task::Work;
use crate::{Error, ErrorKind, Graph, Node, Result, Task, invalid};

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
    /// The graph that `instance` was made from, if an update has needed a new one.
    source: Option<Arc<Mutex<Table>>>,
    /// By their indices in `table`.
    nodes: BTreeMap<usize, Slot>,
    /// As the positions of their two nodes among `nodes`.
    edges: Vec<(usize, usize)>,
    /// What is used by no one node that is known.
    loose: Uses,
    /// All of those, once it has been launched. The lock is also the driver's executable's.
    leased: Mutex<Option<Leased>>,
}

/// One node of an executable.
struct Slot {
    uses: Uses,
    form: Form,
    /// Its index in the graph that the instance was made from.
    source_index: usize,
    is_enabled: bool,
}

/// What only a new instance can change about a node.
#[derive(PartialEq)]
struct Form {
    settings: Settings,
    options: LaunchOptions,
}

impl Table {
    fn instantiate(&self) -> Result<Instance> {
        // SAFETY: the graph is locked, and keeps what it uses.
        let instance =
            unsafe { Instance::new(&self.device, self.raw.get(), self.has_priorities()) };
        instance.map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error.context(
                "instantiating a graph, which can have one executable at a time if it has a \
                 conditional",
            ),
            _ => error,
        })
    }

    /// That of each node, in order.
    fn forms(&self) -> Result<Vec<Form>> {
        let form = |entry: &Entry| {
            let is_plain = entry.options == LaunchOptions::default();
            let extent = if is_plain { Extent::ClustersOnly } else { Extent::All };
            // SAFETY: the node is live, and the graph is locked.
            let settings = unsafe { Settings::of_node(entry.raw.get(), extent) }?;
            Ok(Form { settings, options: entry.options })
        };
        ext::enter(&self.device, || self.entries.values().map(form).collect())
    }

    /// Each edge as the positions of its two nodes, sorted. A conditional counts as having an edge
    /// to each node in its bodies.
    fn edge_positions(&self) -> Vec<(usize, usize)> {
        let positions = FxHashMap::from_iter(self.entries.keys().copied().zip(0..));
        let mut edges = Vec::new();
        for (to, entry) in self.entries.values().enumerate() {
            let before = entry.after.iter().map(|&(before, _)| before);
            let conditional = entry.body.map(|(conditional, _)| conditional);
            edges.extend(before.chain(conditional).map(|from| (positions[&from], to)));
        }
        edges.sort_unstable();
        edges
    }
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
        let table = self.finished()?;
        let slot = |((index, entry), form): ((usize, &Entry), Form)| {
            (index, Slot { uses: entry.uses.clone(), form, source_index: index, is_enabled: true })
        };
        let (forms, instance) = (table.forms()?, table.instantiate()?);
        Ok(Executable {
            device: self.device().clone(),
            instance,
            table: self.table.clone(),
            source: None,
            nodes: table.live().zip(forms).map(slot).collect(),
            edges: table.edge_positions(),
            loose: table.loose.clone(),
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
    /// `stream` is being captured, a buffer that it uses has moved since, or one that it reads has
    /// no values.
    #[doc(alias = "cuGraphLaunch", alias = "replay")]
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        ext::check().and(self.instance.check_stream(stream))?;
        let mut leased = ext::lock(&self.leased);
        let leased = leased.get_or_insert_with(|| {
            let of_nodes = self.nodes.values().map(|slot| &slot.uses);
            Leased::new(Uses::union(of_nodes.chain([&self.loose])))
        });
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
    /// kind of memory, a kernel's cluster size changes, or the node is newer than the executable.
    ///
    /// # Safety
    ///
    /// As [`Graph::set`].
    #[doc(alias = "cuGraphExecNodeSetParams", alias = "cuGraphExecKernelNodeSetParams")]
    pub unsafe fn set(&mut self, node: Node, mut task: Task) -> Result<()> {
        self.change(node, |entry, slot| {
            entry.check_change(&self.device, &task)?;
            let children = match &task.work {
                // SAFETY: the graph is the task's own.
                Work::Child(graph, ..) => unsafe { Settings::of_graph(graph.get(), Extent::All) }?,
                _ => Vec::new(),
            };
            let settings = &slot.form.settings;
            if task.cluster() != settings.cluster || children != settings.children {
                return Err(invalid(
                    "an executable's node keeps its cluster size, and a child its kinds of nodes \
                     and their launch options; change the graph, and call `update`",
                ));
            }
            // SAFETY: the parameters are the task's, whose uses the node gets.
            task.with_params(&self.device, |params| unsafe {
                sys::cuGraphExecNodeSetParams(self.instance.get(), entry.raw.get(), params)
            })
        })?;
        let uses = &mut self.slot_mut(node).uses;
        if *uses != task.uses {
            mem::swap(uses, &mut task.uses);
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
        self.change(node, |entry, _| {
            if !CAN_BE_DISABLED.contains(&entry.type_) {
                let kind = noun(entry.type_);
                return Err(invalid(format!(
                    "only kernels, copies and fills can be disabled, and this is `{kind}`"
                )));
            }
            let (executable, node) = (self.instance.get(), entry.raw.get());
            // SAFETY: both handles are live, and the node's parameters stay as they are.
            unsafe { sys::cuGraphNodeSetEnabled(executable, node, is_enabled.into()) }
        })?;
        self.slot_mut(node).is_enabled = is_enabled;
        Ok(())
    }

    /// Makes later replays do what `graph` does, which is far cheaper than instantiating that. It
    /// must have the same kinds of nodes and the same edges, added in the same order.
    ///
    /// If a launch option or a kernel's cluster size differs, this takes as long as instantiating,
    /// and [`as_raw`](Self::as_raw) changes.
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
        let forms = table.forms()?;
        let old_forms = || self.nodes.values().map(|slot| &slot.form);
        let type_of = |form: &Form| form.settings.type_;
        let has_same_types = old_forms().map(type_of).eq(forms.iter().map(type_of));
        let has_clusters = old_forms().chain(&forms).any(|form| form.settings.has_cluster());
        // For graphs of different shapes, the driver says best where they differ.
        if old_forms().eq(&forms) || !(has_same_types || has_clusters) {
            self.update_in_place(&table)?;
        } else if has_same_types && table.edge_positions() == self.edges {
            self.replace_instance(&table, forms)?;
            self.source = Some(graph.table.clone());
        } else {
            let message = "updating an executable graph: the nodes or the edges differ";
            return Err(Error::new(ErrorKind::GraphMismatch, message));
        }
        // The driver does not say which node it has paired with which.
        let loose = table.uses();
        drop(table);
        let _old_loose = mem::replace(&mut self.loose, loose);
        self.nodes.values_mut().for_each(|slot| slot.uses = Uses::default());
        self.end_lease();
        Ok(())
    }

    fn update_in_place(&mut self, table: &Table) -> Result<()> {
        // SAFETY: the graph is locked, and the caller keeps what it uses.
        let updated = unsafe { self.instance.update(table.raw.get(), table.has_priorities()) };
        updated.map_err(|Refusal(error, node)| {
            let culprit = table.live().find(|(_, entry)| entry.raw.get() == node);
            let at =
                culprit.and_then(|(index, _)| Some((table.node(index), table.kind(index).ok()?)));
            let at = at.map_or_else(String::new, |(node, kind)| {
                format!(" at {node:?} ({})", kind.to_string().replace('\n', ", "))
            });
            error.context(format!("updating an executable graph{at}"))
        })
    }

    /// Instantiates `table`, whose nodes take the places of the executable's in order.
    fn replace_instance(&mut self, table: &Table, forms: Vec<Form>) -> Result<()> {
        let instance = table.instantiate()?;
        let pairs = self.nodes.values().zip(table.entries.values());
        for (_, entry) in pairs.filter(|(slot, _)| !slot.is_enabled) {
            // SAFETY: both handles are live, and nothing else uses the new executable.
            let disable =
                || unsafe { sys::cuGraphNodeSetEnabled(instance.get(), entry.raw.get(), 0) };
            ext::enter(&self.device, disable)?;
        }
        self.instance = instance;
        for ((slot, &index), form) in self.nodes.values_mut().zip(table.entries.keys()).zip(forms) {
            (slot.source_index, slot.form) = (index, form);
        }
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

    /// Calls `change` with the context current, and with the node as the instance's graph has it.
    fn change(&self, node: Node, change: impl FnOnce(&Entry, &Slot) -> Result<()>) -> Result<()> {
        ext::check()?;
        let index = ext::lock(&self.table).index(node)?;
        let Some(slot) = self.nodes.get(&index) else {
            return Err(invalid(format!("{node:?} was added after the graph was instantiated")));
        };
        let source = ext::lock(self.source.as_ref().unwrap_or(&self.table));
        let index = source.index(source.node(slot.source_index))?;
        ext::enter(&self.device, || change(source.entry(index), slot))
            .map_err(|error| error.context(format!("changing {node:?}")))
    }

    fn slot_mut(&mut self, node: Node) -> &mut Slot {
        self.nodes.get_mut(&node.index).expect("`change` has found it")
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
