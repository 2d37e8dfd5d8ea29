//! Graphs that can be built and edited.

use std::sync::Arc;
use std::{fmt, mem};

use cuda_driver::ext::base::{Handle, invalid, retry_once};
use cuda_driver::{Device, ext};
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, MutexGuard, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::kind::NodeKind;
use super::node::Node;
use super::table::Table;
use super::task::{Task, Work};
use crate::raw;

/// Nodes of work on one device, and the edges that order them. To run it,
/// [`instantiate`](Self::instantiate) it.
///
/// Each node keeps alive what it uses, for as long as it is in the graph. So dropping the graph, or
/// changing or removing a node, blocks if it lets go of the last handle to something whose drop
/// does.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::Device;
/// use cuda_graph::{Graph, Task};
/// use cuda_mem::Buffer;
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let (mut x, mut y) = (Buffer::uninit(&stream, 2)?, Buffer::uninit(&stream, 2)?);
///
/// let mut graph = Graph::new(&device)?;
/// let fill = graph.add(Task::fill(&mut x, 7)?, &[])?;
/// let copy = graph.add(Task::copy(&mut y, &x)?, &[])?;
/// assert_eq!(graph.edges()?, [(fill, copy)]); // The copy reads what the fill writes.
///
/// graph.instantiate()?.launch(&stream)?;
/// assert_eq!(y.to_vec(&stream)?, [7, 7]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[doc(alias = "cuGraphDestroy")]
pub struct Graph {
    device: Device,
    raw: Handle<sys::CUgraph>,
    pub(crate) table: Arc<Mutex<Table, { rank::GRAPH }>>,
}

impl Graph {
    /// A graph with no nodes.
    ///
    /// # Errors
    ///
    /// Only the [common ones](cuda_driver#errors).
    #[doc(alias = "cuGraphCreate")]
    pub fn new(device: &Device) -> Result<Self> {
        let raw = ext::device::enter(device, || raw::new_graph(device))?;
        Ok(Self::from_table(Table::new(device, raw)))
    }

    pub(crate) fn from_table(table: Table) -> Self {
        Self {
            device: table.device.clone(),
            raw: Handle::new(table.raw.get()),
            table: Arc::new(Mutex::new(table)),
        }
    }

    /// Adds a node that runs after `after`, and after each earlier node whose use of memory
    /// conflicts with its own, as work on two streams would.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] for a node of another graph or body,
    /// or memory that the device cannot reach. [`ErrorKind::Capture`] for pageable
    /// memory, and for a host or event node in the body of a conditional.
    #[doc(alias = "cuGraphAddNode")]
    pub fn add(&mut self, mut task: Task, after: &[Node]) -> Result<Node> {
        let mut table = self.lock()?;
        task.check(&self.device, table.open.is_some())?;
        // SAFETY: the parameters are the task's, whose uses the node gets.
        let add = |params: &mut _| unsafe {
            table.add(params, &task.uses, task.options(), task.cluster(), after)
        };
        let index = task
            .with_params(&self.device, add)
            .map_err(|error| error.context(format!("adding a {task:?}")))?;
        table.entry_mut(index).uses = mem::take(&mut task.uses);
        Ok(table.node(index))
    }

    /// Makes `node` do `task` instead, and lets go of what it used. Executables do not change.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add), and if the task is of another kind than the node, or has other launch
    /// options than its shared memory.
    ///
    /// # Safety
    ///
    /// No edge is added. The edges must order the node against all whose use of memory conflicts
    /// with that of `task`.
    #[doc(alias = "cuGraphNodeSetParams")]
    pub unsafe fn set(&mut self, node: Node, mut task: Task) -> Result<()> {
        let mut table = self.lock()?;
        let index = table.index(node)?;
        let (node_handle, is_kernel) = {
            let entry = table.entry(index);
            entry.check_change(&self.device, &task)?;
            (entry.raw.get(), entry.type_ == sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL)
        };
        // SAFETY: the parameters are the task's, whose uses the node gets.
        let set = |params: &mut _| unsafe { sys::cuGraphNodeSetParams(node_handle, params) };
        ext::device::enter(&self.device, || task.with_params(&self.device, set))
            .map_err(|error| error.context(format!("changing {node:?}")))?;

        let (table, cluster) = (&mut *table, task.cluster());
        table.users.remove(index, &table.entries[&index].uses);
        table.users.add(index, &task.uses);
        table.users.forget_order(table.next_index);
        mem::swap(&mut table.entry_mut(index).uses, &mut task.uses);
        if is_kernel {
            // SAFETY: it is a kernel node of the locked graph.
            let set_cluster = || unsafe { raw::set_cluster(node_handle, cluster) };
            retry_once(|| ext::device::enter(&self.device, set_cluster))
                .inspect_err(|_| table.is_spoiled = true)?;
        }
        Ok(())
    }

    /// Removes a node and its edges, and lets go of what it used. A conditional takes its bodies
    /// and its test with it. Executables keep the node, but can no longer change it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] unless it is a node of this graph, and while a conditional is
    /// being added. [`ErrorKind::Other`] after an edit that failed and could not be undone.
    ///
    /// # Safety
    ///
    /// Nodes whose uses of memory conflict must stay ordered without it. In a captured graph,
    /// buffers that did not live together may share their bytes.
    #[doc(alias = "cuGraphDestroyNode")]
    pub unsafe fn remove(&mut self, node: Node) -> Result<()> {
        let mut released = Vec::new();
        let mut table = self.finished()?;
        let index = table.index(node)?;
        // SAFETY: as the caller promises.
        unsafe { table.remove(index, &mut released) }
    }

    /// Makes `to` run after `from`. Does nothing if there is such an edge.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if it would make a cycle, or the two
    /// are not of this graph and of the same body.
    #[doc(alias = "cuGraphAddDependencies")]
    pub fn add_edge(&mut self, from: Node, to: Node) -> Result<()> {
        let mut table = self.lock()?;
        let (from, to) = (table.index(from)?, table.index(to)?);
        table.add_edge(from, to)
    }

    /// Removes the edge from `from` to `to`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if there is none.
    ///
    /// # Safety
    ///
    /// As [`remove`](Self::remove).
    #[doc(alias = "cuGraphRemoveDependencies")]
    pub unsafe fn remove_edge(&mut self, from: Node, to: Node) -> Result<()> {
        let mut table = self.lock()?;
        let (from, to) = (table.index(from)?, table.index(to)?);
        // SAFETY: as the caller promises.
        unsafe { table.remove_edge(from, to) }
    }

    /// Its nodes in the order in which they were added, less those in conditionals' bodies.
    ///
    /// # Errors
    ///
    /// Only [`ErrorKind::Forbidden`], [where the driver may not be called](cuda_driver#errors).
    #[doc(alias = "cuGraphGetNodes")]
    pub fn nodes(&self) -> Result<Vec<Node>> {
        let table = self.lock()?;
        Ok(table.within(None).map(|index| table.node(index)).collect())
    }

    /// Each edge as the node that runs first and the one that follows, bodies included.
    ///
    /// # Errors
    ///
    /// Only [`ErrorKind::Forbidden`], [where the driver may not be called](cuda_driver#errors).
    #[doc(alias = "cuGraphGetEdges")]
    pub fn edges(&self) -> Result<Vec<(Node, Node)>> {
        let table = self.lock()?;
        let edges = table
            .live()
            .flat_map(|(to, entry)| entry.after.iter().map(move |&(from, _)| (from, to)));
        Ok(edges.map(|(from, to)| (table.node(from), table.node(to))).collect())
    }

    /// What `node` does, with its parameters.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] unless it is a node of this graph.
    #[doc(alias = "cuGraphNodeGetType", alias = "cuGraphKernelNodeGetParams")]
    #[doc(alias = "cuGraphMemcpyNodeGetParams", alias = "cuGraphMemsetNodeGetParams")]
    pub fn kind(&self, node: Node) -> Result<NodeKind> {
        let table = self.lock()?;
        table.kind(table.index(node)?)
    }

    /// A copy that can be edited by itself. It uses the same memory, arena included.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if it has, or has had, a conditional. Also as
    /// [`instantiate`](Self::instantiate) for a graph that is not fit to run.
    #[doc(alias = "cuGraphClone")]
    pub fn try_clone(&self) -> Result<Self> {
        let table = self.finished()?;
        // SAFETY: the graph is live, and locked.
        let mut clone =
            Table::new(&self.device, unsafe { raw::duplicate(&self.device, self.raw.get()) }?);
        (clone.original, clone.next_index) = (Some((table.id, table.next_index)), table.next_index);
        (clone.entries, clone.loose) = (table.entries.clone(), table.loose.clone());
        clone.users = table.users.clone();
        ext::device::enter(&self.device, || {
            clone.entries.values_mut().try_for_each(|entry| {
                // SAFETY: the node is one of the graph that was just cloned.
                let find = |found: &mut _| unsafe {
                    sys::cuGraphNodeFindInClone(found, entry.raw.get(), clone.raw.get())
                };
                raw::answer(find).map(|found| entry.raw = Handle::new(found))
            })
        })?;
        Ok(Self::from_table(clone))
    }

    /// This clone's node for `original`, which is one of the graph that it was cloned from.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if it has none.
    #[doc(alias = "cuGraphNodeFindInClone")]
    pub fn counterpart(&self, original: Node) -> Result<Node> {
        let table = self.lock()?;
        match table.original {
            Some((graph, count)) if graph == original.graph && original.index < count => {
                table.index(table.node(original.index)).map(|index| table.node(index))
            }
            _ => Err(invalid(format!("this graph was not cloned from one with {original:?}"))),
        }
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The driver's graph, to read. It must not be changed, nor used by two threads together.
    pub fn as_raw(&self) -> sys::CUgraph {
        self.raw.get()
    }

    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, Table, { rank::GRAPH }>> {
        ext::base::check().map(|()| self.table.lock())
    }

    /// As `lock`, if the graph is fit to run.
    pub(crate) fn finished(&self) -> Result<MutexGuard<'_, Table, { rank::GRAPH }>> {
        let table = self.lock()?;
        match table.open {
            None if table.is_spoiled => Err(Error::new(
                ErrorKind::Other,
                "an edit of this graph failed, and could not be undone",
            )),
            None => Ok(table),
            Some(_) => {
                Err(invalid("that is not possible while a conditional is being added to the graph"))
            }
        }
    }
}

impl Task {
    /// All of `graph`, as it is now.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if it has a conditional. Also as
    /// [`instantiate`](Graph::instantiate) for a graph that is not fit to run.
    #[doc(alias = "cuGraphAddChildGraphNode")]
    pub fn child(graph: &Graph) -> Result<Self> {
        let table = graph.finished()?;
        // SAFETY: the graph is live, and locked.
        let copy = unsafe { raw::duplicate(&table.device, table.raw.get()) }?;
        Ok(Self {
            work: Work::Child(copy, table.device.clone(), table.has_priorities()),
            uses: table.uses(),
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // Executables keep the table for its nodes' names, and must not keep their memory by that.
        let table = self.table.clone();
        ext::base::clean_up(move || {
            let mut table = table.lock();
            let mut released = vec![mem::take(&mut table.loose)];
            released.extend(table.entries.values_mut().map(|entry| mem::take(&mut entry.uses)));
            drop(table);
        });
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "graph of {:?}", self.device)
    }
}
