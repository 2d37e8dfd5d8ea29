//! Which spare memory a stream can use with no wait.

use super::{Books, Window};
use crate::pool::placement::{Entry, Node, Place, Range, Side, State};
use crate::{Result, ext};

/// Asks, on behalf of a stream or of none, whether memory can be used with no wait.
pub(crate) struct Inquiry {
    number: u64,
    /// The stream's id, or 0.
    stream: u64,
    /// How many more times the driver may answer that something is busy.
    pub(super) patience: u32,
}

/// A part of a spare node that is all in one condition.
#[derive(Clone, Copy)]
struct Piece {
    place: Place,
    start: u64,
    end: u64,
    /// Whether its node's tag holds for it.
    is_tagged: bool,
}

impl Books<'_> {
    /// An inquiry for the stream of shard `to`, or for none, that asks as often as it takes.
    pub(crate) fn inquiry(&mut self, to: Option<u32>) -> Inquiry {
        self.recall();
        self.inquiries += 1;
        let stream = to.map_or(0, |to| self.atlas.get(to).stream);
        Inquiry { number: self.inquiries, stream, patience: u32::MAX }
    }

    /// The spare memory that ends at `address`, as far down as `inquiry`, if any, finds it ready.
    pub(crate) fn ending_at(
        &mut self,
        address: u64,
        mut inquiry: Option<&mut Inquiry>,
    ) -> Result<Option<Window>> {
        self.recall();
        let last = self.atlas.beside(address, Side::Below);
        let nodes = last.filter(|&last| self.atlas.node(last).is_spare()).into_iter();
        let nodes = nodes.flat_map(|last| self.atlas.walk(last, Side::Below));
        let mut window = None;
        for piece in nodes.flat_map(|place| self.pieces_of(place).rev()) {
            if !inquiry.as_mut().map_or(Ok(true), |inquiry| self.is_ready(piece, inquiry))? {
                break;
            }
            window = Some(Window { first: piece.place, range: piece.start..address });
        }
        Ok(window)
    }

    pub(super) fn is_all_ready(&self, window: &Window, inquiry: &mut Inquiry) -> Result<bool> {
        let Range { start, end } = window.range;
        for piece in self.pieces(window.first).take_while(|piece| piece.start < end) {
            if piece.end > start && !self.is_ready(piece, inquiry)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What `ready_in` finds in the first of `runs` that has it.
    pub(super) fn find_ready(
        &self,
        runs: impl Iterator<Item = Entry>,
        size: u64,
        inquiry: &mut Inquiry,
    ) -> Result<Option<Window>> {
        for run in runs {
            if let Some(window) = self.ready_in(run, size, inquiry)? {
                return Ok(Some(window));
            }
        }
        Ok(None)
    }

    /// The lowest stretch of `run` that is ready and holds `size`.
    fn ready_in(&self, run: Entry, size: u64, inquiry: &mut Inquiry) -> Result<Option<Window>> {
        let mut window: Option<Window> = None;
        for piece in self.pieces(run.place) {
            let start = window.as_ref().map_or(piece.start, |window| window.range.start);
            if run.address + run.size - start < size {
                return Ok(None);
            }
            let has_enough = piece.start - start >= size;
            if self.is_ready(piece, inquiry)? {
                let first = window.map_or(piece.place, |window| window.first);
                window = Some(Window { first, range: start..piece.end });
            } else if has_enough {
                break;
            } else {
                window = None;
            }
        }
        Ok(window.filter(|window| window.size() >= size))
    }

    /// The `size` bytes of `run` with the fewest pieces that are not known to be ready, and how
    /// many.
    pub(super) fn least_busy(&self, run: Entry, size: u64, stream: u64) -> Option<(usize, Window)> {
        let is_busy = |piece| usize::from(!self.is_known_ready(piece, stream));
        let (mut ahead, mut end, mut busy) = (self.pieces(run.place), run.address, 0_usize);
        let windows = self.pieces(run.place).map_while(|first| {
            while end - first.start < size {
                let piece = ahead.next()?;
                (end, busy) = (piece.end, busy + is_busy(piece));
            }
            let found =
                (busy, Window { first: first.place, range: first.start..first.start + size });
            busy = busy.saturating_sub(is_busy(first));
            Some(found)
        });
        windows.min_by_key(|(busy, _)| *busy)
    }

    /// The pieces of a run, upwards from the node `first`.
    fn pieces(&self, first: Place) -> impl Iterator<Item = Piece> {
        self.atlas.walk(first, Side::Above).flat_map(|place| self.pieces_of(place))
    }

    fn pieces_of(&self, place: Place) -> impl DoubleEndedIterator<Item = Piece> + use<> {
        let node = self.atlas.node(place);
        let (start, end) = (node.address, node.end());
        let until =
            if node.state == State::Parked { end } else { node.tag.until.clamp(start, end) };
        let tagged = Piece { place, start, end: until, is_tagged: true };
        let rest = Piece { place, start: until, end, is_tagged: false };
        [tagged, rest].into_iter().filter(|piece| piece.start < piece.end)
    }

    /// Makes no driver call.
    fn is_known_ready(&self, piece: Piece, stream: u64) -> bool {
        let shard = self.atlas.get(piece.place.heap);
        match *self.atlas.node(piece.place) {
            _ if !piece.is_tagged => true,
            Node { state: State::Parked, tag, .. } => {
                ext::has_finished(shard.parked_work(tag.epoch), stream)
            }
            Node { tag, .. } => shard.stream == stream || tag.epoch <= shard.finished(),
        }
    }

    fn is_ready(&self, piece: Piece, inquiry: &mut Inquiry) -> Result<bool> {
        if self.is_known_ready(piece, inquiry.stream) {
            return Ok(true);
        }
        let shard = self.atlas.get(piece.place.heap);
        let (Node { state, tag, .. }, (asker, busy)) =
            (self.atlas.node(piece.place), shard.busy.get());
        let is_ready = match state {
            _ if inquiry.patience == 0 => return Ok(false),
            State::Parked => ext::probe(shard.parked_work(tag.epoch), inquiry.stream)?,
            _ if asker == inquiry.number && tag.epoch >= busy => return Ok(false),
            _ if shard.probe(tag.epoch)? => true,
            _ => {
                shard.busy.set((inquiry.number, tag.epoch));
                false
            }
        };
        inquiry.patience -= u32::from(!is_ready);
        Ok(is_ready)
    }
}
