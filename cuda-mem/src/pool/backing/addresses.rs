//! Which of the pool's reserved addresses have nothing mapped.

use std::collections::BTreeMap;

use crate::pool::placement::Range;

#[derive(Default)]
pub(super) struct Addresses {
    /// No two touch.
    reservations: Vec<Range>,
    /// Each start with its end. No two touch.
    gaps: BTreeMap<u64, u64>,
}

impl Addresses {
    pub(super) fn gaps(&self) -> impl Iterator<Item = Range> {
        self.gaps.iter().map(|(&start, &end)| start..end)
    }

    pub(super) fn add_reservation(&mut self, range: Range) {
        self.gaps.insert(range.start, range.end);
        self.reservations.push(range);
    }

    /// Removes the reservations in which nothing is mapped.
    pub(super) fn take_unused(&mut self) -> impl Iterator<Item = Range> {
        let gaps = &mut self.gaps;
        self.reservations.extract_if(.., move |range| {
            gaps.get(&range.start) == Some(&range.end) && gaps.remove(&range.start).is_some()
        })
    }

    /// `range` must lie in a gap.
    pub(super) fn occupy(&mut self, range: &Range) {
        let (&start, &end) = self.gaps.range(..=range.start).next_back().expect("it lies in a gap");
        self.gaps.remove(&start);
        let rest = [(start, range.start), (range.end, end)];
        self.gaps.extend(rest.into_iter().filter(|(start, end)| start < end));
    }

    pub(super) fn vacate(&mut self, range: &Range) {
        let end = self.gaps.remove(&range.end).unwrap_or(range.end);
        let below = self.gaps.range(..range.start).next_back().filter(|gap| *gap.1 == range.start);
        self.gaps.insert(below.map_or(range.start, |gap| *gap.0), end);
    }
}
