//! Seeded choices: numbers, sizes and data.

use std::ops::RangeBounds;
use std::sync::LazyLock;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const MAX_SIZE: usize = 64 * MIB;

/// Sizes at which the library or the driver changes its method, each after its weight.
const THRESHOLDS: [(u32, usize); 11] = [
    (200, 256),       // The pool's granule.
    (200, 512),       // The driver's alignment.
    (200, 4 * KIB),   // A page of the host.
    (300, 64 * KIB),  // The largest upload that does not block.
    (100, 256 * KIB), // A page of small uploads, and the smallest piece of a staged copy.
    (80, 2 * MIB),    // A page of the device, and the smallest mapping.
    (20, 4 * MIB),    // The smallest staged download.
    (6, 8 * MIB),     // The smallest pinned allocation that is made by registering.
    (4, 16 * MIB),    // The smallest staged upload.
    (2, 32 * MIB),    // The pool's largest chunk.
    (1, MAX_SIZE),
];

/// A source of choices that depend on nothing but its seed.
pub(crate) struct Dice(fastrand::Rng);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub(crate) fn seed(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.u8(..)
    }

    pub(crate) fn within(&mut self, range: impl RangeBounds<usize>) -> usize {
        self.0.usize(range)
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.within(..count) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.within(..choices.len())]
    }

    pub(crate) fn weighted<'a, T>(&mut self, choices: &'a [T], weight: fn(&T) -> u32) -> &'a T {
        let mut left = self.0.u32(..choices.iter().map(weight).sum::<u32>());
        for choice in choices {
            if left < weight(choice) {
                return choice;
            }
            left -= weight(choice);
        }
        unreachable!("the number is below the sum of the weights")
    }

    /// A number of bytes from 1 to `max`. Most are small, and half are close to a threshold.
    pub(crate) fn size(&mut self, max: usize) -> usize {
        let size = match self.within(..10) {
            0..=4 => {
                let threshold = self.weighted(&THRESHOLDS, |entry| entry.0).1;
                let distance = self.pick(&[0, 1, 4, 255, threshold / 8]);
                threshold - distance + self.within(..=2 * distance)
            }
            // The pool has 128 size classes for each power of two. This is the edge of one.
            5 => (self.within(128..256) << self.within(8..12)) + self.within(..3) - 1,
            _ => {
                let bits = self.within(..18);
                self.within(1..=1 << bits)
            }
        };
        if size <= max { size } else { self.within(max.div_ceil(2)..=max) }
    }

    pub(crate) fn noise(&mut self) -> Noise {
        Noise(self.within(..NOISE_PERIOD))
    }
}

/// A prime, so that data which lands a whole number of pages away from its place does not match.
const NOISE_PERIOD: usize = 262_139;

/// Random bytes of any length, which are as cheap to make as a copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Noise(usize);

impl Noise {
    pub(crate) fn bytes(self, len: usize) -> Vec<u8> {
        static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let mut table = vec![0; NOISE_PERIOD];
            fastrand::Rng::with_seed(0).fill(&mut table);
            table
        });
        let mut bytes = Vec::with_capacity(len);
        let mut rest = &TABLE[self.0..];
        while bytes.len() < len {
            bytes.extend_from_slice(&rest[..rest.len().min(len - bytes.len())]);
            rest = &TABLE;
        }
        bytes
    }
}
