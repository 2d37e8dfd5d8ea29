//! Free ranges, indexed by size and address.

/// Each power of two is split into this many classes.
const STEPS: u32 = 8;
const CLASSES: usize = (u64::BITS * STEPS) as usize;

/// A size, an address and the index of a node. The least that is large enough is the best fit.
pub(super) type Entry = (u64, u64, u32);

pub(super) struct Bins {
    /// By class, each sorted with the least last, which is where most changes are.
    bins: Box<[Vec<Entry>; CLASSES]>,
    /// A bit for each class that is not empty.
    occupied: [u64; CLASSES / 64],
}

/// Never smaller for a larger size.
#[inline]
fn class_of(size: u64) -> usize {
    let power = (size | u64::from(STEPS)).ilog2();
    (power * STEPS + (size >> (power - STEPS.ilog2())) as u32 % STEPS) as usize
}

#[inline(never)]
fn position(bin: &[Entry], entry: Entry) -> usize {
    bin.partition_point(|other| *other > entry)
}

impl Bins {
    pub(super) fn new() -> Self {
        Self { bins: Box::new([const { Vec::new() }; _]), occupied: [0; _] }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, entry: Entry) {
        let class = class_of(entry.0);
        let bin = &mut self.bins[class];
        match bin.last() {
            Some(least) if *least < entry => bin.insert(position(bin, entry), entry),
            _ => bin.push(entry),
        }
        self.occupied[class / 64] |= 1 << (class % 64);
    }

    /// `entry` must have been inserted.
    #[inline(always)]
    pub(super) fn remove(&mut self, entry: Entry) {
        let class = class_of(entry.0);
        let bin = &self.bins[class];
        self.remove_at(class, if bin.len() == 1 { 0 } else { position(bin, entry) });
    }

    /// Removes the smallest entry of at least `size`, and of those the lowest.
    #[inline]
    pub(super) fn take_best(&mut self, size: u64) -> Option<Entry> {
        let class = class_of(size);
        if let Some(at) = self.bins[class].partition_point(|entry| entry.0 >= size).checked_sub(1) {
            return Some(self.remove_at(class, at));
        }
        let class = self.first_occupied(class + 1)?;
        Some(self.remove_at(class, self.bins[class].len() - 1))
    }

    #[inline(always)]
    fn remove_at(&mut self, class: usize, at: usize) -> Entry {
        let bin = &mut self.bins[class];
        // `remove` calls `memmove` even with nothing to move.
        let entry = if at + 1 == bin.len() { bin.swap_remove(at) } else { bin.remove(at) };
        if bin.is_empty() {
            self.occupied[class / 64] &= !(1 << (class % 64));
        }
        entry
    }

    #[inline]
    fn first_occupied(&self, from: usize) -> Option<usize> {
        let mut mask = u64::MAX << (from % 64);
        (from / 64..self.occupied.len()).find_map(|word| {
            let bits = self.occupied[word] & std::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }
}
