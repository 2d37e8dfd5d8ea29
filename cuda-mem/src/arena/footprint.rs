//! The bytes of an arena that one graph's buffers have had.

use std::ops::Range;

/// Ranges that neither overlap nor touch, by ascending offset.
#[derive(Default)]
pub(super) struct Footprint(Vec<Range<usize>>);

impl Footprint {
    pub(super) fn overlaps(&self, range: &Range<usize>) -> bool {
        let next = self.0.partition_point(|own| own.end <= range.start);
        self.0.get(next).is_some_and(|own| own.start < range.end)
    }

    pub(super) fn add(&mut self, range: &Range<usize>) {
        let first = self.0.partition_point(|own| own.end < range.start);
        let end = self.0.partition_point(|own| own.start <= range.end);
        let joined = self.0[first..end].iter().fold(range.clone(), |joined, own| {
            joined.start.min(own.start)..joined.end.max(own.end)
        });
        self.0.splice(first..end, [joined]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_overlaps_what_was_added_and_nothing_between() {
        let mut footprint = Footprint::default();
        [8..10, 2..4, 4..5, 12..14, 9..13].iter().for_each(|range| footprint.add(range));
        assert_eq!(footprint.0, [2..5, 8..14]);
        let asked = [0..2, 1..3, 5..8, 7..9, 13..20, 14..15];
        let answers = asked.map(|range| footprint.overlaps(&range));
        assert_eq!(answers, [false, true, false, true, true, false]);
    }
}
