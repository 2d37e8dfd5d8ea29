//! Instantiating a graph, replaying it, and updating it from another graph.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, mem};

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::nodes::LaunchOptions;
use cuda_driver::ext::stream::{MayWait, Op};
use cuda_driver::{Device, Stream, ext};
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::graph::{Entry, Graph, Table, Task};
use crate::raw::{Detail, Fill, Instance, Refusal, Settings};
use crate::uses::{ReplayedUses, Uses};

/// A graph that can be replayed on any stream of its device.
///
/// It keeps alive all that its nodes use, and each replay is ordered against other streams' uses of
/// that. It can be changed or dropped while replays are queued: they run as they were, and what
/// they use lives until they have finished. That blocks only if it lets go of the last handle to
/// something whose drop does.
#[doc(alias = "cuGraphExecDestroy")]
pub struct Executable {
    pub(super) device: Device,
    pub(super) instance: Instance,
    /// The graph that it was made from, whose nodes name its own.
    pub(super) table: Arc<Mutex<Table, { rank::GRAPH }>>,
    /// The graph that `instance` was made from, if an update has needed a new one.
    pub(super) source: Option<Arc<Mutex<Table, { rank::GRAPH }>>>,
    /// By their indices in `table`.
    pub(super) nodes: BTreeMap<usize, Slot>,
    /// As the positions of their two nodes among `nodes`.
    pub(super) edges: Vec<(usize, usize)>,
    /// What is used by no one node that is known.
    pub(super) loose: Uses,
    /// All of those, once it has been launched. The lock is also the driver's executable's.
    pub(super) leased: Mutex<Option<ReplayedUses>, { rank::EXECUTABLE }>,
}

/// One node of an executable.
pub(super) struct Slot {
    pub(super) uses: Uses,
    pub(super) fixed: Fixed,
    /// Its index in the graph that the instance was made from.
    pub(super) source_index: usize,
    pub(super) is_enabled: bool,
    /// What it does when it is enabled, if it is a fill and that is known.
    pub(super) fill: Option<Fill>,
    /// For a fill that has been disabled, what it does in that state.
    pub(super) stand_in: Option<Task>,
}

/// What only a new instance can change about a node.
#[derive(PartialEq)]
pub(super) struct Fixed {
    pub(super) settings: Settings,
    pub(super) options: LaunchOptions,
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
    fn fixed_parts(&self) -> Result<Vec<Fixed>> {
        let fixed = |entry: &Entry| {
            let is_plain = entry.options == LaunchOptions::default();
            let detail = if is_plain { Detail::ClustersOnly } else { Detail::All };
            // SAFETY: the node is live, and the graph is locked.
            let settings = unsafe { Settings::of_node(entry.raw.get(), detail) }?;
            Ok(Fixed { settings, options: entry.options })
        };
        ext::device::enter(&self.device, || self.entries.values().map(fixed).collect())
    }

    /// That of each node, in order, or None where it is no fill.
    fn fills(&self) -> Result<Vec<Option<Fill>>> {
        let fill = |entry: &Entry| {
            let is_fill = entry.type_ == Type::CU_GRAPH_NODE_TYPE_MEMSET;
            // SAFETY: the node is a live fill, and the graph is locked.
            is_fill.then(|| unsafe { Fill::of_node(entry.raw.get()) }).transpose()
        };
        ext::device::enter(&self.device, || self.entries.values().map(fill).collect())
    }

    /// Each edge as the positions of its two nodes, in the order by which the driver pairs the nodes
    /// of two graphs. A conditional counts as having an edge to each node in its bodies.
    fn edge_positions(&self) -> Vec<(usize, usize)> {
        let positions = FxHashMap::from_iter(self.entries.keys().copied().zip(0..));
        let mut edges = Vec::new();
        for (to, entry) in self.entries.values().enumerate() {
            let before = entry.after.iter().map(|&(before, _)| before);
            let conditional = entry.body.map(|(conditional, _)| conditional);
            edges.extend(before.chain(conditional).map(|from| (positions[&from], to)));
        }
        edges
    }
}

fn sorted(mut edges: Vec<(usize, usize)>) -> Vec<(usize, usize)> {
    edges.sort_unstable();
    edges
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
        let (fixed_parts, fills, instance) =
            (table.fixed_parts()?, table.fills()?, table.instantiate()?);
        let nodes =
            table.live().zip(fixed_parts).zip(fills).map(|(((index, entry), fixed), fill)| {
                let uses = entry.uses.clone();
                (
                    index,
                    Slot {
                        uses,
                        fixed,
                        source_index: index,
                        is_enabled: true,
                        fill,
                        stand_in: None,
                    },
                )
            });
        Ok(Executable {
            device: self.device().clone(),
            instance,
            table: self.table.clone(),
            source: None,
            nodes: nodes.collect(),
            edges: table.edge_positions(),
            loose: table.loose.clone(),
            leased: Mutex::new(None),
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
        ext::base::check().and(self.instance.check_stream(stream))?;
        let mut leased = self.leased.lock();
        let leased = leased.get_or_insert_with(|| self.lease());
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
        ext::base::check().and(self.instance.check_stream(stream))?;
        let _locked = self.leased.lock();
        // It waits for earlier replays, which may be on other streams.
        let op = Op::new("uploading a graph", &[]).may_wait(MayWait::ForStreams);
        // SAFETY: both handles are live, and the executable is locked.
        let upload = || unsafe { sys::cuGraphUpload(self.instance.get(), stream.as_raw()) };
        ext::stream::enqueue(stream, op, || ext::device::enter(&self.device, upload))
    }

    /// Makes later replays do what `graph` does, which is far cheaper than instantiating that. It
    /// must have the same kinds of nodes and the same edges, added in the same order.
    ///
    /// If a launch option, a kernel's cluster size or an [unaligned 2-byte fill](Task::fill)
    /// differs, or a fill is disabled, this takes as long as instantiating, and
    /// [`as_raw`](Self::as_raw) changes.
    ///
    /// What it used before is let go. What `graph` uses is kept until the next update.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::GraphMismatch`], with the reason. [`ErrorKind::InvalidArgument`] for another
    /// device's graph, and as [`Graph::instantiate`] for one that is not fit to run.
    /// As [`set_enabled`](Self::set_enabled) if a disabled node would become one that cannot be
    /// disabled. After any error nothing has changed.
    #[doc(alias = "cuGraphExecUpdate", alias = "cuGraphKernelNodeGetAttribute")]
    pub fn update(&mut self, graph: &Graph) -> Result<()> {
        if *graph.device() != self.device {
            return Err(invalid(format!("an {self:?} cannot be updated from a {graph:?}")));
        }
        let table = graph.finished()?;
        let (fixed_parts, mut fills) = (table.fixed_parts()?, table.fills()?);
        let old_parts = || self.nodes.values().map(|slot| &slot.fixed);
        let type_of = |fixed: &Fixed| fixed.settings.type_;
        let has_same_types = old_parts().map(type_of).eq(fixed_parts.iter().map(type_of));
        let has_same_order = || has_same_types && table.edge_positions() == self.edges;
        let is_for_driver =
            match old_parts().chain(&fixed_parts).any(|it| it.settings.is_unsafe_to_change()) {
                true => old_parts().eq(&fixed_parts) && has_same_order(),
                // For graphs of different shapes, the driver says best where they differ.
                false => old_parts().eq(&fixed_parts) || !has_same_types,
            };
        if is_for_driver && !self.nodes.values().any(Slot::is_disabled_fill) {
            // The driver may pair the nodes of such graphs in any order.
            if fills.iter().any(Option::is_some) && !has_same_order() {
                fills.fill(None);
            }
            self.update_in_place(&table)?;
        } else if has_same_types && sorted(table.edge_positions()) == sorted(self.edges.clone()) {
            self.replace_instance(&table, fixed_parts, &fills)?;
            self.source = Some(graph.table.clone());
        } else {
            let message = "updating an executable graph: the nodes or the edges differ";
            return Err(Error::new(ErrorKind::GraphMismatch, message));
        }
        // The driver does not say which node it has paired with which.
        let loose = table.uses();
        drop(table);
        let _old_loose = mem::replace(&mut self.loose, loose);
        for (slot, fill) in self.nodes.values_mut().zip(fills) {
            (slot.uses, slot.fill) = (Uses::default(), fill);
        }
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
    fn replace_instance(
        &mut self,
        table: &Table,
        fixed_parts: Vec<Fixed>,
        fills: &[Option<Fill>],
    ) -> Result<()> {
        let instance = table.instantiate()?;
        for ((slot, entry), &fill) in self.nodes.values().zip(table.entries.values()).zip(fills) {
            if !slot.is_enabled {
                // SAFETY: the graph is locked, and nothing else uses the new executable.
                let disable = || unsafe { instance.disable(entry, fill, slot.stand_in.as_ref()) };
                ext::device::enter(&self.device, disable)?;
            }
        }
        (self.instance, self.edges) = (instance, table.edge_positions());
        for ((slot, &index), fixed) in
            self.nodes.values_mut().zip(table.entries.keys()).zip(fixed_parts)
        {
            (slot.source_index, slot.fixed) = (index, fixed);
        }
        Ok(())
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The driver's executable graph. A replay through it is not tracked, so this counts as one for
    /// the buffers that its captures have made or grown: using them is no longer an error.
    pub fn as_raw(&self) -> sys::CUgraphExec {
        self.leased.lock().get_or_insert_with(|| self.lease()).note_queued();
        self.instance.get()
    }

    /// A lease on all that a replay uses.
    fn lease(&self) -> ReplayedUses {
        let of_nodes = self.nodes.values().map(|slot| &slot.uses);
        let stand_ins = self.nodes.values().flat_map(|slot| &slot.stand_in).map(|task| &task.uses);
        ReplayedUses::new(Uses::union(of_nodes.chain(stand_ins).chain([&self.loose])))
    }

    pub(super) fn end_lease(&mut self) {
        *self.leased.get_mut() = None;
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "executable graph of {:?}", self.device)
    }
}
