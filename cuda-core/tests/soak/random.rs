//! The seeded random number generator, and its choices of sizes and data.

use std::ops::RangeBounds;
use std::sync::LazyLock;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const MAX_SIZE: usize = 64 * MIB;

/// Sizes at which the library or the driver changes its method, each after its weight in the
/// random choice.
const THRESHOLDS: [(u32, usize); 11] = [
    (200, 256),       // The pool's granule.
    (200, 512),       // The driver's alignment.
    (200, 4 * KIB),   // A page of the host.
    (300, 64 * KIB),  // The largest upload that does not block.
    (100, 256 * KIB), // A page of the small-upload buffer, and a staged copy's smallest piece.
    (80, 2 * MIB),    // A page of the device, and the smallest mapping.
    (20, 4 * MIB),    // The smallest staged download.
    (6, 8 * MIB),     // The smallest pinned allocation that is made by registering.
    (4, 16 * MIB),    // The smallest staged upload.
    (2, 32 * MIB),    // The pool's largest chunk.
    (1, MAX_SIZE),
];

/// A random number generator whose choices depend only on its seed.
pub(crate) struct Rng(fastrand::Rng);

impl Rng {
    pub(crate) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// Returns a seed for another generator.
    pub(crate) fn seed(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.u8(..)
    }

    pub(crate) fn in_range(&mut self, range: impl RangeBounds<usize>) -> usize {
        self.0.usize(range)
    }

    /// Returns true with the probability `1 / count`.
    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.in_range(..count) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.in_range(..choices.len())]
    }

    /// Picks one of `choices`, each with a probability in proportion to its `weight`.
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

    /// Returns a size from 1 to `max` bytes. Most are small, and half are close to a threshold.
    pub(crate) fn size(&mut self, max: usize) -> usize {
        let size = match self.in_range(..10) {
            0..=4 => {
                let threshold = self.weighted(&THRESHOLDS, |entry| entry.0).1;
                let distance = self.pick(&[0, 1, 4, 255, threshold / 8]);
                threshold - distance + self.in_range(..=2 * distance)
            }
            // A size at the edge of one of the pool's size classes, which has 128 per power of two.
            5 => (self.in_range(128..256) << self.in_range(8..12)) + self.in_range(..3) - 1,
            _ => {
                let bits = self.in_range(..18);
                self.in_range(1..=1 << bits)
            }
        };
        if size <= max { size } else { self.in_range(max.div_ceil(2)..=max) }
    }

    pub(crate) fn data(&mut self) -> RandomData {
        RandomData(self.in_range(..DATA_PERIOD))
    }
}

/// The length after which random data repeats. It is a prime, so that data which is misplaced by a
/// whole number of pages does not match by accident.
const DATA_PERIOD: usize = 262_139;

/// An endless sequence of random bytes, stored as an offset into one fixed table. Generating the
/// bytes costs no more than copying them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RandomData(usize);

impl RandomData {
    /// Returns the first `len` bytes of the sequence.
    pub(crate) fn generate(self, len: usize) -> Vec<u8> {
        static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let mut table = vec![0; DATA_PERIOD];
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
