//! Making a graph from a capture, and putting a graph into one.

use cuda_driver::{Stream, ext};
use cuda_mem::Arena;
use cuda_sys::Result;
use cuda_sys::driver as sys;
use rustc_hash::FxHashMap;

use super::editing::Graph;
use super::table::{Body, Entry, Table};
use super::task::Task;
use crate::capture::{self, Captured, CapturedOperation, Note, Purpose};
use crate::raw;
use crate::uses::Uses;

/// What the capture knows of each operation, by its last node.
type Operations = FxHashMap<sys::CUgraphNode, (Uses, Option<Note>)>;

impl Graph {
    /// Calls `work`, and turns what it queues on `stream` into a graph instead of running it.
    /// Returns the graph and what `work` returned.
    ///
    /// Launches, copies, fills, uploads, host callbacks, events,
    /// [conditionals](crate::Conditional), [child graphs](Self::embed) and other libraries' calls
    /// are captured. Other streams work on as usual, unless they are [forked](Stream::follow).
    /// Buffers can be allocated and dropped: they come from an [`Arena`] of the graph's own, and
    /// those that are kept hold each replay's results. Reading one before the first replay is an
    /// error. Allocate inputs before the capture: a buffer from the arena may share its bytes with
    /// earlier ones, and then writing it from outside is an error too.
    ///
    /// What cannot be captured returns [`Capture`](crate::ErrorKind::Capture) and leaves the
    /// capture intact: synchronising, downloading into a slice, pageable memory, replaying a graph,
    /// and any use of its streams by another thread.
    ///
    /// Starting blocks while another thread is in
    /// [`Device::synchronize`](cuda_driver::Device::synchronize) or
    /// [`set_limit`](cuda_driver::Device::set_limit).
    ///
    /// # Errors
    ///
    /// The error of `work`, after which, as after a panic, every stream is usable again. `Capture`
    /// if `stream` is being captured already, is in a [`with_raw`](Stream::with_raw) or is the
    /// legacy default stream, and if a conditional, forked or foreign call has failed and left the
    /// capture incomplete.
    #[doc(alias = "cuStreamBeginCapture", alias = "cuStreamEndCapture")]
    pub fn capture<R>(
        stream: &Stream,
        work: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<(Self, R)> {
        Self::capture_in(stream, &Arena::new(stream.device()), work)
    }

    /// As [`capture`](Self::capture), with an arena that other graphs may share.
    ///
    /// # Errors
    ///
    /// As `capture`. [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the arena is another
    /// device's, and `Capture` if it is serving another capture.
    pub fn capture_in<R>(
        stream: &Stream,
        arena: &Arena,
        work: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<(Self, R)> {
        let (raw, captured, value) = capture::run(stream, arena, Purpose::Graph, work)?;
        let mut table = Table::new(stream.device(), raw);
        ext::device::enter(stream.device(), || table.read(captured))?;
        Ok((Self::from_table(table), value))
    }

    /// Adds this graph, as it is now, to the capture of `stream`, as a child. Does not block.
    ///
    /// # Errors
    ///
    /// As [`Task::child`], and [`Capture`](crate::ErrorKind::Capture) unless the stream is being
    /// captured, or if the two graphs share an arena.
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for another device's stream.
    pub fn embed(&self, stream: &Stream) -> Result<()> {
        let task = Task::child(self)?;
        task.check_device(stream.device())?;
        let note = |_: &_| Note::Options(task.options());
        // SAFETY: the parameters and the uses are the task's.
        task.with_params(stream.device(), |params| unsafe {
            capture::add_node(stream, &task.uses, params, note)
        })
    }
}

impl Table {
    /// Makes an entry for each node of a captured graph.
    fn read(&mut self, mut captured: Captured) -> Result<()> {
        let (mut operations, mut loose) = (Operations::default(), vec![captured.loose_uses()]);
        for CapturedOperation { node, uses, note } in captured.take_operations() {
            // One that failed has no node, or that of the operation before it.
            match node.filter(|node| !operations.contains_key(node)) {
                Some(node) => _ = operations.insert(node, (uses, note)),
                None => loose.push(uses),
            }
        }
        self.read_body(None, &mut operations)?;
        self.entries.iter().for_each(|(&index, entry)| self.users.add(index, &entry.uses));
        // Buffers of one arena count as one allocation here, and the capture did not order those.
        self.users.forget_order(self.next_index);
        self.loose = Uses::union(loose.iter().chain(operations.values().map(|(uses, _)| uses)));
        Ok(())
    }

    fn read_body(&mut self, body: Option<Body>, operations: &mut Operations) -> Result<()> {
        let (graph, first) = (self.graph_of(body), self.next_index);
        // SAFETY: the graph is live, and ours alone.
        let (nodes, edges) = unsafe { (raw::nodes(graph)?, raw::edges(graph)?) };
        let indices = FxHashMap::from_iter(nodes.iter().copied().zip(first..));
        let mut is_known = Vec::new();
        for &node in &nodes {
            // SAFETY: it is one of the graph's.
            let mut entry = Entry::new(node, unsafe { raw::type_of(node) }?, body);
            let operation = operations.remove(&node);
            is_known.push(operation.is_some());
            let (uses, note) = operation.unwrap_or_default();
            match note {
                Some(Note::Options(options)) => entry.options = options,
                Some(Note::Conditional(bodies)) => entry.bodies = Some(bodies),
                None => {}
            }
            self.insert(Entry { uses, ..entry });
        }
        edges.iter().for_each(|(from, to, data)| self.note_edge(indices[from], indices[to], *data));

        for index in (first..first + nodes.len()).filter(|index| is_known[index - first]) {
            self.share_uses(index, |earlier| is_known[earlier - first]);
            let entry = self.entry_mut(index);
            let Some(bodies) = &mut entry.bodies else { continue };
            bodies.test = bodies.captured_test.map(|test| indices[&test.get()]);
            (0..bodies.graphs.len())
                .try_for_each(|branch| self.read_body(Some((index, branch)), operations))?;
        }
        Ok(())
    }

    /// Gives the uses of an operation to the nodes before its last, which may be its too.
    fn share_uses(&mut self, last: usize, is_known: impl Fn(usize) -> bool) {
        let (mut left, mut seen) = (vec![last], rustc_hash::FxHashSet::default());
        while let Some(index) = left.pop() {
            let before = self.entry(index).after.iter().map(|&(before, _)| before);
            for earlier in
                Vec::from_iter(before.filter(|&earlier| !is_known(earlier) && seen.insert(earlier)))
            {
                self.entry_mut(earlier).uses =
                    Uses::union([&self.entry(earlier).uses, &self.entry(last).uses]);
                left.push(earlier);
            }
        }
    }
}
