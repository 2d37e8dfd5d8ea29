//! The record of an access, and the rules by which two accesses race.

use std::ops::Range;

use super::clock::{ThreadId, Time};
use super::order::BlockOrder;
use crate::ptx::access::Access;

/// Accesses are recorded in aligned lines of this many bytes.
pub(in crate::ptx) const LINE_SIZE: usize = 256;

/// What an access does, as far as races are concerned.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::ptx) enum Kind {
    Read,
    /// A write that changes the bytes.
    Write,
    /// A write of the value that the bytes already have. No earlier access can tell whether it has
    /// happened, so it races only with later changes.
    Rewrite,
    /// The start of an asynchronous copy that will change the bytes.
    CopyStart,
    /// A volatile or atomic load, or an atomic operation that changes nothing.
    AtomicRead,
    /// A volatile or atomic store, or an atomic addition or the like.
    AtomicWrite,
    /// A compare-and-swap, a maximum or the like. Kernels commonly make a plain read first, for a
    /// guess that may be stale, so this does not race with earlier reads. The interpreter decides
    /// whether a later read is such a guess.
    AtomicUpdate,
}

impl Kind {
    /// Whether an access of this kind races with an `earlier` one, unless the two are ordered.
    #[inline]
    fn conflicts_with(self, earlier: Self) -> bool {
        match self {
            Self::Read => matches!(earlier, Self::Write | Self::AtomicWrite | Self::AtomicUpdate),
            Self::Write | Self::CopyStart => earlier != Self::AtomicRead,
            Self::Rewrite => false,
            Self::AtomicRead => earlier == Self::Write,
            Self::AtomicWrite => matches!(earlier, Self::Read | Self::Write | Self::Rewrite),
            Self::AtomicUpdate => matches!(earlier, Self::Write | Self::Rewrite),
        }
    }

    pub(in crate::ptx) fn access(self) -> Access {
        match self {
            Self::Read => Access::Read,
            Self::Write | Self::Rewrite | Self::CopyStart => Access::Write,
            Self::AtomicRead => Access::AtomicRead,
            Self::AtomicWrite | Self::AtomicUpdate => Access::AtomicWrite,
        }
    }
}

/// An access by consecutive threads of one warp to consecutive bytes of one line.
#[derive(Clone, Copy)]
pub(in crate::ptx) struct Record {
    /// The first of the threads.
    pub(in crate::ptx) thread: ThreadId,
    pub(in crate::ptx) time: Time,
    /// The index of the instruction.
    pub(in crate::ptx) pc: u32,
    /// The bytes are `start..end` of the line.
    pub(in crate::ptx) start: u16,
    pub(in crate::ptx) end: u16,
    pub(in crate::ptx) threads: u8,
    /// How many of the bytes each thread accesses in turn, or 0 if each accesses all of them.
    pub(in crate::ptx) stride: u8,
    pub(in crate::ptx) kind: Kind,
}

/// Two accesses to one byte that nothing orders.
pub(in crate::ptx) struct Race {
    /// The offset of the byte in its line.
    pub(in crate::ptx) byte: u16,
    /// The thread of the later access.
    pub(in crate::ptx) thread: ThreadId,
    pub(in crate::ptx) earlier: Record,
    pub(in crate::ptx) earlier_thread: ThreadId,
}

impl Record {
    /// The mask of the line's 4-byte words that the access touches.
    #[inline]
    pub(in crate::ptx) fn words(&self) -> u64 {
        u64::MAX << (self.start / 4) & u64::MAX >> (63 - (self.end - 1) / 4)
    }

    /// The mask of the bytes that the access touches, for each half of the line.
    pub(super) fn bytes(&self) -> [u128; 2] {
        let from = |byte: u16, half| u128::MAX.unbounded_shl(byte.saturating_sub(half).into());
        [0, 128].map(|half| from(self.start, half) & !from(self.end, half))
    }

    #[inline]
    pub(super) fn contains(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Whether both records are of the same threads, each of which accesses the same bytes.
    #[inline]
    pub(super) fn has_layout_of(&self, other: &Self) -> bool {
        let layout = |record: &Self| {
            (record.thread, record.start, record.end, record.threads, record.stride)
        };
        layout(self) == layout(other)
    }

    /// The threads that access `byte`.
    fn threads_at(&self, byte: u16) -> Range<ThreadId> {
        match (byte - self.start).checked_div(self.stride.into()) {
            Some(index) => self.thread + u64::from(index)..self.thread + u64::from(index) + 1,
            None => self.thread..self.thread + u64::from(self.threads),
        }
    }

    /// The next byte after `byte` that other threads access.
    fn next_boundary(&self, byte: u16) -> u16 {
        if self.stride == 0 { self.end } else { (byte + 1).next_multiple_of(self.stride.into()) }
    }

    /// Finds a race with one of the `earlier` accesses. `order` belongs to this access's block.
    #[inline]
    pub(super) fn find_race(&self, earlier: &[Self], order: &BlockOrder) -> Option<Race> {
        let mut suspects = earlier.iter().filter(|old| {
            old.start < self.end
                && self.start < old.end
                && self.kind.conflicts_with(old.kind)
                && !(self.has_layout_of(old) && (self.stride != 0 || self.threads == 1))
                && !order.warp_knows(self.thread, old.thread, old.time)
        });
        suspects.find_map(|old| self.compare_threads(old, earlier, order))
    }

    fn compare_threads(&self, old: &Self, all: &[Self], order: &BlockOrder) -> Option<Race> {
        let mut byte = self.start.max(old.start);
        while byte < self.end.min(old.end) {
            for thread in self.threads_at(byte) {
                let knows = |other, record: &Self| order.knows(thread, other, record.time);
                // If several threads have written the same value, a reader needs to know only one.
                let is_known_rewrite = |record: &Self| {
                    record.kind == Kind::Rewrite
                        && record.time >= old.time
                        && (record.start..record.end).contains(&byte)
                        && record.threads_at(byte).any(|other| knows(other, record))
                };
                if let Some(earlier_thread) = old.threads_at(byte).find(|&other| !knows(other, old))
                    && (self.kind.access().writes() || !all.iter().any(is_known_rewrite))
                {
                    return Some(Race { byte, thread, earlier: *old, earlier_thread });
                }
            }
            byte = self.next_boundary(byte).min(old.next_boundary(byte));
        }
        None
    }
}
