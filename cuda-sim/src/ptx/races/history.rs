//! The earlier accesses to shared and global memory that a new access is checked against.
//!
//! The history is bounded, so it forgets some accesses. That can hide a race, but never makes one
//! appear.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::clock::Time;
use super::order::BlockOrder;
use super::record::{Kind, LINE_SIZE, Race, Record};

/// A list of records is thinned out before it grows beyond this length.
const MIN_LEN_TO_THIN: usize = 16;
const LINES_PER_PAGE: usize = 64;
/// How much memory a launch's history of global memory may take.
const MAX_GLOBAL_BYTES: usize = 64 << 20;

/// Records of one line, oldest first.
#[derive(Default)]
struct Records {
    /// The mask of the line's 4-byte words that any of the records touches.
    words: u64,
    list: Vec<Record>,
}

impl Records {
    #[inline]
    fn find_race(&self, new: &Record, order: &BlockOrder) -> Option<Race> {
        if self.words & new.words() == 0 { None } else { new.find_race(&self.list, order) }
    }

    /// Removes the records that lie within the bytes of `new`.
    #[inline]
    fn remove_within(&mut self, new: &Record) {
        if self.words & new.words() != 0 {
            self.list.retain(|old| !new.contains(old));
            self.words = self.list.iter().fold(0, |words, old| words | old.words());
        }
    }

    #[inline]
    fn push(&mut self, new: Record) {
        self.words |= new.words();
        if let Some(last) = self.list.last_mut().filter(|last| last.kind == new.kind) {
            if last.has_layout_of(&new) {
                return *last = new;
            }
            // A loop that walks through memory needs only one record.
            let origin = |it: &Record| (it.thread, it.threads, it.stride, it.time, it.pc);
            if last.end == new.start && new.stride == 0 && origin(last) == origin(&new) {
                return last.end = new.end;
            }
        }
        if self.list.len() == self.list.capacity() && self.list.len() >= MIN_LEN_TO_THIN {
            self.thin(true);
            self.list.reserve(self.list.len());
        }
        self.list.push(new);
    }

    /// Keeps only the records that are the latest for some byte, or the one before that.
    #[cold]
    fn thin(&mut self, keeps_two: bool) {
        let mut once = [0; 2];
        let mut twice = [0; 2];
        let mut lost_rewrite = false;
        self.list.reverse();
        self.list.retain(|record| {
            let mut is_needed = false;
            for (half, bytes) in record.bytes().into_iter().enumerate() {
                is_needed |= bytes & !if keeps_two { twice[half] } else { once[half] } != 0;
                twice[half] |= once[half] & bytes;
                once[half] |= bytes;
            }
            lost_rewrite |= !is_needed && record.kind == Kind::Rewrite;
            is_needed
        });
        self.list.reverse();
        // The lost record may be the only write that some reader knows, so reads must now pass.
        for record in &mut self.list {
            if lost_rewrite && record.kind == Kind::Write {
                record.kind = Kind::Rewrite;
            }
        }
    }

    fn clear(&mut self) {
        self.words = 0;
        self.list.clear();
    }
}

#[derive(Default)]
struct Line {
    reads: Records,
    writes: Records,
    /// The atomic writes, and the atomic reads that have observed them.
    atomics: Records,
}

impl Line {
    /// Records an access by the block that `order` belongs to, and returns a race that it has.
    #[inline]
    fn add(&mut self, new: Record, order: &BlockOrder) -> Option<Race> {
        let mut race = self.writes.find_race(&new, order);
        if race.is_none() && matches!(new.kind, Kind::Write | Kind::CopyStart | Kind::AtomicWrite) {
            race = self.reads.find_race(&new, order);
        }
        // An atomic access observes the earlier ones, so only the latest counts. That lets a thread
        // which has seen a counter reach its end reset it with a plain write.
        if race.is_none()
            && !new.kind.access().is_atomic()
            && self.atomics.find_race(&new, order).is_some()
        {
            self.atomics.thin(false);
            race = self.atomics.find_race(&new, order);
        }
        match new.kind {
            Kind::Read => self.reads.push(new),
            Kind::Write => {
                self.lists().into_iter().for_each(|records| records.remove_within(&new));
                self.writes.push(new);
            }
            Kind::Rewrite => self.writes.push(new),
            Kind::CopyStart => {}
            Kind::AtomicRead if self.atomics.words & new.words() == 0 => {}
            Kind::AtomicRead | Kind::AtomicWrite | Kind::AtomicUpdate => self.atomics.push(new),
        }
        race
    }

    #[inline]
    fn lists(&mut self) -> [&mut Records; 3] {
        [&mut self.reads, &mut self.writes, &mut self.atomics]
    }

    fn heap_bytes(&self) -> usize {
        let lists = [&self.reads, &self.writes, &self.atomics];
        lists.iter().map(|records| records.list.capacity() * size_of::<Record>()).sum()
    }
}

/// The accesses to one block's shared memory.
#[derive(Default)]
pub(in crate::ptx) struct SharedHistory {
    /// Each line, with the value of `generation` when it was last used.
    lines: Vec<(Time, Line)>,
    generation: Time,
}

impl SharedHistory {
    /// Forgets all accesses.
    pub(in crate::ptx) fn clear(&mut self) {
        self.generation = self.generation.wrapping_add(1);
    }

    /// Records an access at `offset` by the block that `order` belongs to, and returns a race that
    /// it has.
    #[inline]
    pub(in crate::ptx) fn add(
        &mut self,
        offset: usize,
        new: Record,
        order: &BlockOrder,
    ) -> Option<Race> {
        let index = offset / LINE_SIZE;
        if index >= self.lines.len() {
            self.lines.resize_with(index + 1, Default::default);
        }
        let (generation, line) = &mut self.lines[index];
        if *generation != self.generation {
            *generation = self.generation;
            line.lists().into_iter().for_each(Records::clear);
        }
        line.add(new, order)
    }
}

type Page = [Line; LINES_PER_PAGE];

/// A launch's accesses to global memory. When it is full, it forgets the pages that were touched
/// first.
#[derive(Default)]
pub(in crate::ptx) struct GlobalHistory {
    pages: FxHashMap<u64, Box<Page>>,
    /// The numbers of the pages, oldest first.
    ages: VecDeque<u64>,
    bytes: usize,
}

impl GlobalHistory {
    /// Records an access at `address` by the block that `order` belongs to, and returns a race that
    /// it has.
    #[inline]
    pub(in crate::ptx) fn add(
        &mut self,
        address: u64,
        new: Record,
        order: &BlockOrder,
    ) -> Option<Race> {
        if self.bytes > MAX_GLOBAL_BYTES {
            self.forget_oldest_page();
        }
        let index = address / LINE_SIZE as u64;
        let page = self.pages.entry(index / LINES_PER_PAGE as u64).or_insert_with_key(|&number| {
            self.ages.push_back(number);
            self.bytes += size_of::<Page>();
            Box::new(std::array::from_fn(|_| Line::default()))
        });
        let line = &mut page[index as usize % LINES_PER_PAGE];
        let before = line.heap_bytes();
        let race = line.add(new, order);
        self.bytes += line.heap_bytes() - before;
        race
    }

    #[cold]
    fn forget_oldest_page(&mut self) {
        if let Some(page) = self.ages.pop_front().and_then(|number| self.pages.remove(&number)) {
            self.bytes -= size_of::<Page>() + page.iter().map(Line::heap_bytes).sum::<usize>();
        }
    }
}
