//! Moving spare memory into, out of and between shards, together with the work on it.

use cuda_driver::Pending;

use super::shard::{Allocation, Shard};
use super::state::StateGuard;
use crate::pool::heap::{HeapDirectory, NodeId, Range, Side};

/// A part of a run. It may start and end in the middle of a node.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    /// The node that contains the start of `range`.
    pub(crate) first: NodeId,
    pub(crate) range: Range,
}

impl Span {
    pub(crate) fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Spare memory that has been taken out of its shard.
pub(crate) struct Fragment {
    /// The index of the shard that it came from.
    shard: u32,
    range: Range,
    pending: Pending,
}

/// Returns the union of several sets of pending work.
pub(crate) fn merge_work(parts: impl IntoIterator<Item = Pending>) -> Pending {
    let mut work = Pending::default();
    for part in parts {
        work.merge(part);
    }
    work
}

/// Returns the work that may still be using any of `fragments`.
pub(crate) fn work_on<'a>(fragments: impl IntoIterator<Item = &'a Fragment>) -> Pending {
    merge_work(fragments.into_iter().map(|fragment| fragment.pending.clone()))
}

impl StateGuard<'_> {
    /// Gives memory that no shard owns to `shard`. Returns the spare node that then contains it.
    pub(crate) fn add_spare(&mut self, shard: u32, range: Range, pending: Pending) -> NodeId {
        self.collect_shards();
        let node = self.heaps.add(shard, range);
        NodeId { heap: shard, node: self.heaps.get_mut(shard).make_spare(node, pending) }
    }

    /// Hands out memory that no shard owns, as a block of `shard`.
    pub(crate) fn add_block(&mut self, shard: u32, range: Range, pending: Pending) -> Allocation {
        let live = self.live() + (range.end - range.start);
        self.peak_demand = self.peak_demand.max(live);
        let node = self.heaps.add(shard, range);
        let block = self.heaps.get_mut(shard).hand_out(node, pending);
        self.lend_shard(shard);
        block
    }

    /// Takes a span out of its shards. Spans at lower addresses stay valid, so extract the highest
    /// of several first.
    pub(crate) fn extract(&mut self, span: &Span) -> Vec<Fragment> {
        let mut fragments = Vec::new();
        let mut next = Some(span.first);
        while let Some(id) = next {
            let is_last = self.heaps.node(id).end() >= span.range.end;
            next = if is_last { None } else { self.heaps.neighbour(id, Side::Above) };
            fragments.push(self.extract_from_node(id, &span.range));
        }
        fragments
    }

    /// Undoes [`extract`](Self::extract).
    pub(crate) fn restore(&mut self, fragments: impl IntoIterator<Item = Fragment>) {
        for Fragment { shard, range, pending } in fragments {
            self.add_spare(shard, range, pending);
        }
    }

    /// Moves a span into `shard`, as one live node that is not counted as a block. Returns that
    /// node, and all the work that was on any part of it. Calls `on_source` with the old owner of
    /// each part.
    #[inline]
    pub(crate) fn move_to_shard(
        &mut self,
        shard: u32,
        span: &Span,
        mut on_source: impl FnMut(&mut Shard),
    ) -> (u32, Pending) {
        let heaps = &mut self.heaps;
        let mut split_off = |heaps: &mut HeapDirectory<Shard>, id: NodeId| {
            let source = heaps.get_mut(id.heap);
            on_source(source);
            let (node, work) = source.split_off(id.node, &span.range);
            (NodeId { node, ..id }, work)
        };
        let (first, mut work) = split_off(heaps, span.first);
        if first.heap == shard && heaps.node(first).end() == span.range.end {
            return (first.node, work);
        }
        let mut detached = heaps.detach(first);
        while detached.end() < span.range.end {
            let next = heaps.node_above(&detached).expect("a span has no gaps");
            let (next, more_work) = split_off(heaps, next);
            work.merge(more_work);
            heaps.extend(&mut detached, next);
        }
        (heaps.attach(shard, detached), work)
    }

    /// Returns the first part of `span` that has `size` bytes and starts at a multiple of that.
    pub(crate) fn first_aligned(&self, span: &Span, size: u64) -> Option<Span> {
        let start = span.range.start.next_multiple_of(size);
        if start + size > span.range.end {
            return None;
        }
        let mut nodes = self.heaps.walk(span.first, Side::Above);
        let first = nodes.find(|&id| self.heaps.node(id).end() > start)?;
        Some(Span { first, range: start..start + size })
    }

    /// Takes the part of a spare node that lies in `range` out of its shard.
    fn extract_from_node(&mut self, id: NodeId, range: &Range) -> Fragment {
        let (node, pending) = self.heaps.get_mut(id.heap).split_off(id.node, range);
        let id = NodeId { node, ..id };
        let range = self.heaps.node(id).range();
        self.heaps.remove(id);
        Fragment { shard: id.heap, range, pending }
    }
}
