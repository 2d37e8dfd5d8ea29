//! Finding the spare memory that is ready.
//!
//! Memory is *ready* for a stream if no other stream has unfinished work on it, so that the stream
//! can use it without waiting. Other spare memory is *busy*.

use std::iter;

use cuda_driver::ext;
use cuda_sys::Result;

use super::state::StateGuard;
use super::transfer::Span;
use crate::pool::heap::{Extent, Node, NodeId, Range, Side, State};

/// Decides, during one search, which memory counts as ready.
pub(crate) struct ReadinessQuery {
    /// Tells this query from earlier ones, whose findings of busy memory may be out of date.
    number: u64,
    /// The id of the stream whose own work does not count, or 0 if all work counts.
    stream: u64,
    /// How many more times the driver may answer "busy". After that the query stops asking, and
    /// whatever is not known to be ready counts as busy.
    pub(crate) budget: u32,
    /// In the shards for small blocks, spare nodes of less than this size count as busy. A search
    /// for a larger block sets this unless it is a last resort.
    pub(crate) kept_for_small_blocks: u64,
    accepts_busy: bool,
}

impl ReadinessQuery {
    /// Returns a query for a caller that can wait. It accepts all memory, and never asks the
    /// driver.
    pub(crate) fn accept_busy() -> Self {
        Self { number: 0, stream: 0, budget: 0, kept_for_small_blocks: 0, accepts_busy: true }
    }
}

/// A part of a spare node that is all ready or all busy. A free node has two pieces if its
/// `tag.until` lies inside it.
#[derive(Clone, Copy)]
struct Piece {
    id: NodeId,
    start: u64,
    end: u64,
    /// Whether the node's tag applies to this piece. If it does not, no work can touch the piece.
    is_tagged: bool,
}

impl StateGuard<'_> {
    /// Starts a query with an unlimited budget, for the stream of `shard`. Without a shard, only
    /// memory on which no stream at all has unfinished work is ready.
    #[inline]
    pub(crate) fn new_query(&mut self, shard: Option<u32>) -> ReadinessQuery {
        self.collect_shards();
        self.queries += 1;
        let stream = shard.map_or(0, |shard| self.heaps.get(shard).stream);
        ReadinessQuery {
            number: self.queries,
            stream,
            budget: u32::MAX,
            kept_for_small_blocks: 0,
            accepts_busy: false,
        }
    }

    /// Returns the longest ready span that ends at `address`, where some heap's memory ends.
    pub(crate) fn ready_span_ending_at(
        &mut self,
        address: u64,
        query: &mut ReadinessQuery,
    ) -> Result<Option<Span>> {
        self.collect_shards();
        let last = self.heaps.node_ending_at(address);
        let Some(last) = last.filter(|&last| self.heaps.node(last).is_spare()) else {
            return Ok(None);
        };
        let mut span = None;
        let nodes = self.heaps.walk(last, Side::Below).map(|id| self.pieces_of(id));
        for piece in nodes.flat_map(|(lower, upper)| upper.into_iter().chain([lower])) {
            if !self.is_ready(piece, query)? {
                break;
            }
            span = Some(Span { first: piece.id, range: piece.start..address });
        }
        Ok(span)
    }

    pub(super) fn is_span_ready(&self, span: &Span, query: &mut ReadinessQuery) -> Result<bool> {
        let Range { start, end } = span.range;
        for piece in self.pieces_from(span.first).take_while(|piece| piece.start < end) {
            if piece.end > start && !self.is_ready(piece, query)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns a ready span of at least `size` bytes, from the first of `runs` that has one.
    pub(crate) fn find_ready_span(
        &self,
        runs: impl Iterator<Item = Extent>,
        size: u64,
        query: &mut ReadinessQuery,
    ) -> Result<Option<Span>> {
        for run in runs {
            if let Some(span) = self.ready_span_in(run, size, query)? {
                return Ok(Some(span));
            }
        }
        Ok(None)
    }

    /// Returns the lowest ready span of at least `size` bytes in `run`, made as long as it can be.
    #[inline]
    fn ready_span_in(
        &self,
        run: Extent,
        size: u64,
        query: &mut ReadinessQuery,
    ) -> Result<Option<Span>> {
        let mut span: Option<Span> = None;
        for piece in self.pieces_from(run.first) {
            let start = span.as_ref().map_or(piece.start, |span| span.range.start);
            if run.end() - start < size {
                return Ok(None);
            }
            let is_long_enough = piece.start - start >= size;
            if self.is_ready(piece, query)? {
                let first = span.map_or(piece.id, |span| span.first);
                span = Some(Span { first, range: start..piece.end });
            } else if is_long_enough {
                break;
            } else {
                span = None;
            }
        }
        Ok(span.filter(|span| span.size() >= size))
    }

    /// Finds the span of `size` bytes in `run` that has the fewest pieces that are not known to be
    /// ready for `stream`. Returns their number and the span. Makes no driver call.
    pub(crate) fn least_busy_span(
        &self,
        run: Extent,
        size: u64,
        stream: u64,
    ) -> Option<(usize, Span)> {
        let busy_count = |piece| usize::from(!self.is_known_ready(piece, stream));
        let mut best: Option<(usize, Span)> = None;
        // A window slides over the run. It covers the pieces from `first` up to the address `end`.
        let mut ahead = self.pieces_from(run.first);
        let mut end = run.address;
        let mut busy = 0;
        for first in self.pieces_from(run.first) {
            while end - first.start < size {
                let Some(piece) = ahead.next() else { return best };
                end = piece.end;
                busy += busy_count(piece);
            }
            if best.as_ref().is_none_or(|(fewest, _)| busy < *fewest) {
                best =
                    Some((busy, Span { first: first.id, range: first.start..first.start + size }));
            }
            if end == run.end() && end - first.end < size {
                break;
            }
            busy = busy.saturating_sub(busy_count(first));
        }
        best
    }

    /// Iterates over the pieces of a run, upwards from the node `first`.
    #[inline(always)]
    fn pieces_from(&self, first: NodeId) -> impl Iterator<Item = Piece> {
        // This does what `flat_map` would, in half the time.
        let mut nodes = self.heaps.walk(first, Side::Above);
        let mut upper = None;
        iter::from_fn(
            #[inline(always)]
            move || {
                upper.take().or_else(|| {
                    let lower;
                    (lower, upper) = self.pieces_of(nodes.next()?);
                    Some(lower)
                })
            },
        )
    }

    /// Returns a node's only or lower piece, and its upper piece if it has two.
    #[inline(always)]
    fn pieces_of(&self, id: NodeId) -> (Piece, Option<Piece>) {
        let node = self.heaps.node(id);
        let Range { start, end } = node.range();
        let until = if node.state == State::PendingFree { end } else { node.tag.until };
        if start < until && until < end {
            let upper = Piece { id, start: until, end, is_tagged: false };
            (Piece { id, start, end: until, is_tagged: true }, Some(upper))
        } else {
            (Piece { id, start, end, is_tagged: start < until }, None)
        }
    }

    /// Whether a piece is ready for `stream`, as far as that is known without asking the driver.
    #[inline(always)]
    fn is_known_ready(&self, piece: Piece, stream: u64) -> bool {
        if !piece.is_tagged {
            return true;
        }
        let shard = self.heaps.get(piece.id.heap);
        let Node { state, tag, .. } = *self.heaps.node(piece.id);
        if state == State::PendingFree {
            ext::ordering::has_finished(shard.pending_free_work(tag.epoch), stream)
        } else {
            shard.stream == stream || tag.epoch <= shard.finished_epoch()
        }
    }

    /// Whether a piece is ready. Asks the driver if that is not known and the query has budget
    /// left.
    #[inline(always)]
    fn is_ready(&self, piece: Piece, query: &mut ReadinessQuery) -> Result<bool> {
        let shard = self.heaps.get(piece.id.heap);
        let size = self.heaps.node(piece.id).size;
        if shard.is_for_small_blocks && size < query.kept_for_small_blocks {
            return Ok(false);
        }
        if query.accepts_busy || self.is_known_ready(piece, query.stream) {
            return Ok(true);
        }
        if query.budget == 0 { Ok(false) } else { self.ask_driver(piece, query) }
    }

    #[inline(never)]
    fn ask_driver(&self, piece: Piece, query: &mut ReadinessQuery) -> Result<bool> {
        let shard = self.heaps.get(piece.id.heap);
        let Node { state, tag, .. } = *self.heaps.node(piece.id);
        let is_ready = if state == State::PendingFree {
            ext::ordering::probe(shard.pending_free_work(tag.epoch), query.stream)?
        } else {
            // A stream's epochs finish in order, so one busy epoch answers for all later ones.
            let (found_by, busy_epoch) = shard.found_busy.get();
            if found_by == query.number && tag.epoch >= busy_epoch {
                return Ok(false);
            }
            let has_finished = shard.query_epoch(tag.epoch)?;
            if !has_finished {
                shard.found_busy.set((query.number, tag.epoch));
            }
            has_finished
        };
        if !is_ready {
            query.budget -= 1;
        }
        Ok(is_ready)
    }
}
