//! Units: the slabs or chunks that the pool gets from its backing, and can give up only whole.

use super::{Books, Inquiry, Window, merged};
use crate::pool::placement::{Range, Side};
use crate::{Pending, Result};

impl Books<'_> {
    /// Counts `range` as held, before any shard has it. No block will cross the ends of a walled
    /// one.
    pub(crate) fn add_unit(&mut self, range: &Range, is_walled: bool) {
        let size = range.end - range.start;
        self.units.insert(range.start, range.end);
        *self.unit_sizes.entry(size).or_default() += 1;
        (self.held, self.small_trades) = (self.held + size, 0);
        self.peak_held = self.peak_held.max(self.held);
        if is_walled {
            self.recall();
            self.atlas.set_walls(range, true);
        }
        self.forget_refusal();
    }

    /// Undoes `add_unit`, once the range has been extracted.
    pub(crate) fn remove_unit(&mut self, range: &Range, is_walled: bool) {
        let size = range.end - range.start;
        self.units.remove(&range.start);
        if *self.unit_sizes.entry(size).and_modify(|count| *count -= 1).or_default() == 0 {
            self.unit_sizes.remove(&size);
        }
        self.held -= size;
        if is_walled {
            self.atlas.set_walls(range, false);
        }
        self.forget_refusal();
    }

    /// Calls `each` with every unit that is wholly spare and that `inquiry`, if any, finds ready,
    /// until it returns false. Within a run, the lowest come first.
    fn spare_units(
        &mut self,
        mut inquiry: Option<&mut Inquiry>,
        mut each: impl FnMut(Window) -> bool,
    ) -> Result<()> {
        self.survey();
        let Some(&smallest) = self.unit_sizes.keys().next() else { return Ok(()) };
        for run in self.atlas.runs(smallest) {
            let mut nodes = self.atlas.walk(run.place, Side::Above).peekable();
            let run_end = run.address + run.size;
            for (&start, &end) in
                self.units.range(run.address..run_end).filter(|unit| *unit.1 <= run_end)
            {
                while nodes.next_if(|&place| self.atlas.node(place).end() <= start).is_some() {}
                let first = *nodes.peek().expect("the run holds the unit");
                let unit = Window { first, range: start..end };
                if inquiry.as_mut().map_or(Ok(true), |inquiry| self.is_all_ready(&unit, inquiry))?
                    && !each(unit)
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The first of the `spare_units` outside `kept` that add up to `wanted`, or all if they do
    /// not. None, with nothing allocated, if they come to less than `least`. Extract the last
    /// first.
    pub(crate) fn pick_units(
        &mut self,
        mut inquiry: Option<&mut Inquiry>,
        kept: &Range,
        [least, wanted]: [u64; 2],
    ) -> Result<Option<Vec<Window>>> {
        let mut gather = |up_to, each: &mut dyn FnMut(Window)| {
            let mut bytes = 0;
            let add = |unit: Window| {
                if bytes < up_to && (unit.range.end <= kept.start || kept.end <= unit.range.start) {
                    bytes += unit.size();
                    each(unit);
                }
                bytes < up_to
            };
            self.spare_units(inquiry.as_deref_mut(), add).map(|()| bytes)
        };
        if gather(least, &mut drop)? < least {
            return Ok(None);
        }
        let mut units = Vec::new();
        Ok((gather(wanted, &mut |unit| units.push(unit))? >= least).then_some(units))
    }

    /// Every one of the `spare_units`.
    pub(crate) fn all_spare_units(&mut self, inquiry: Option<&mut Inquiry>) -> Result<Vec<Window>> {
        let mut units = Vec::new();
        let add = |unit| {
            units.push(unit);
            true
        };
        self.spare_units(inquiry, add).map(|()| units)
    }

    /// The bytes of all spare units, and the work on them.
    pub(crate) fn spare_work(&mut self) -> (u64, Pending) {
        let units = self.all_spare_units(None).expect("nothing is asked");
        let nodes = Vec::from_iter(units.iter().flat_map(|Window { first, range }| {
            let nodes = self.atlas.walk(*first, Side::Above);
            nodes.take_while(|&place| self.atlas.node(place).address < range.end)
        }));
        let work =
            nodes.into_iter().map(|place| self.atlas.get_mut(place.heap).spare_work(place.node));
        (units.iter().map(Window::size).sum(), merged(work))
    }
}
