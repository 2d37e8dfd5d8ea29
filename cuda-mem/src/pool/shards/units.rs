//! Counting the pool's units, and finding the spare ones.
//!
//! A *unit* is a slab or a chunk: a piece of memory that the pool gets from its backing, and can
//! give back or move only as a whole. A unit is spare if no live block lies in it.

use cuda_driver::Pending;
use cuda_sys::Result;

use super::readiness::ReadinessQuery;
use super::state::StateGuard;
use super::transfer::{Span, merge_work};
use crate::pool::heap::{Range, Side};

impl StateGuard<'_> {
    /// Counts a new unit as held. Call this before giving its memory to a shard.
    pub(crate) fn add_unit(&mut self, range: &Range) {
        let size = range.end - range.start;
        self.units.insert(range.start, range.end);
        *self.unit_sizes.entry(size).or_default() += 1;
        self.held += size;
        self.peak_held = self.peak_held.max(self.held);
        self.shards.last_failure.clear();
    }

    /// Undoes [`add_unit`](Self::add_unit), once the unit has been extracted from its shards.
    pub(crate) fn remove_unit(&mut self, range: &Range) {
        // The peak of live bytes is capped at what is held, so it must be brought up to date first.
        self.collect_shards();
        let size = range.end - range.start;
        self.units.remove(&range.start);
        let count = self.unit_sizes.get_mut(&size).expect("the unit was added");
        *count -= 1;
        if *count == 0 {
            self.unit_sizes.remove(&size);
        }
        self.held -= size;
        self.shards.last_failure.clear();
    }

    /// Returns the size of the largest unit, or 0 if there is none.
    pub(crate) fn largest_unit(&self) -> u64 {
        self.unit_sizes.keys().next_back().copied().unwrap_or(0)
    }

    /// Returns every spare unit that `query` finds ready. Within a run, they are in ascending
    /// order.
    pub(crate) fn spare_units(&mut self, query: &mut ReadinessQuery) -> Result<Vec<Span>> {
        let mut units = Vec::new();
        self.visit_spare_units(query, None, u64::MAX, |unit| units.push(unit))?;
        Ok(units)
    }

    /// Returns the first of the [`spare_units`](Self::spare_units) outside `except` that add up to
    /// `wanted` bytes, or all of them if they do not. If they add up to less than `min` bytes, it
    /// returns `None` without allocating on the host.
    pub(crate) fn pick_spare_units(
        &mut self,
        query: &mut ReadinessQuery,
        except: Option<&Span>,
        min: u64,
        wanted: u64,
    ) -> Result<Option<Vec<Span>>> {
        if self.visit_spare_units(query, except, min, drop)? < min {
            return Ok(None);
        }
        let mut units = Vec::new();
        let bytes = self.visit_spare_units(query, except, wanted, |unit| units.push(unit))?;
        Ok((bytes >= min).then_some(units))
    }

    /// Returns the total size of the spare units, and the work that may still be using them.
    pub(crate) fn spare_bytes_and_work(&mut self) -> (u64, Pending) {
        let units = self.spare_units(&mut ReadinessQuery::accept_busy());
        let units = units.expect("this query makes no driver call");
        let mut nodes = Vec::new();
        for Span { first, range } in &units {
            let run = self.heaps.walk(*first, Side::Above);
            nodes.extend(run.take_while(|&id| self.heaps.node(id).address < range.end));
        }
        let work = nodes.into_iter().map(|id| self.heaps.get_mut(id.heap).work_on(id.node));
        (units.iter().map(Span::size).sum(), merge_work(work))
    }

    /// Calls `visit` with each ready spare unit outside `except`, until they add up to `wanted`
    /// bytes. Returns their total size.
    fn visit_spare_units(
        &mut self,
        query: &mut ReadinessQuery,
        except: Option<&Span>,
        wanted: u64,
        mut visit: impl FnMut(Span),
    ) -> Result<u64> {
        self.update_runs();
        let Some(&smallest_unit) = self.unit_sizes.keys().next() else { return Ok(0) };
        let mut bytes = 0;
        for run in self.heaps.runs(smallest_unit) {
            let mut nodes = self.heaps.walk(run.first, Side::Above).peekable();
            for (&start, &end) in self.units.range(run.address..run.end()) {
                if end > run.end() {
                    break;
                }
                while nodes.next_if(|&id| self.heaps.node(id).end() <= start).is_some() {}
                let first = *nodes.peek().expect("the run contains the unit");
                let unit = Span { first, range: start..end };
                if !self.is_span_ready(&unit, query)? {
                    continue;
                }
                let is_excepted =
                    except.is_some_and(|span| start < span.range.end && span.range.start < end);
                if bytes < wanted && !is_excepted {
                    bytes += unit.size();
                    visit(unit);
                }
                if bytes >= wanted {
                    return Ok(bytes);
                }
            }
        }
        Ok(bytes)
    }
}
