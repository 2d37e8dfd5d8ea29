//! Giving spare memory back.

use super::Core;
use super::backing::Backing;
use super::ordering::Books;
use crate::{Pending, Result, ext};

impl Core {
    /// Blocks until the work on the spare units has finished, and then releases down to `keep`.
    pub(super) fn trim_to(&self, keep: u64) {
        if !ext::is_allowed() {
            return;
        }
        ext::run_deferred();
        // Nobody could do anything about an error, and what it leaves is still the pool's.
        let _ = ext::insist(|| {
            let Some(hidden) = self.backing.lock().map(|backing| backing.hidden_work()) else {
                return Ok(());
            };
            let mut books = Books::open(&self.shards);
            if books.held > keep {
                let (_, mut work) = books.spare_work();
                work.merge(hidden);
                books.unlocked(|| work.wait())?;
            }
            drop(books);
            self.backing
                .lock()
                .map_or(Ok(0), |mut backing| self.release(&mut **backing, keep))
                .map(drop)
        });
    }

    /// The bytes that trimming could release, and the work that it would wait for. None if the pool
    /// is growing or shrinking, perhaps further up this thread's stack.
    pub(super) fn spare(&self) -> Option<(u64, Pending)> {
        let backing = self.backing.try_lock()?;
        let (bytes, mut work) = Books::open(&self.shards).spare_work();
        work.merge(backing.hidden_work());
        Some((bytes, work))
    }

    /// Releases spare units whose work has finished, down to `keep`, and says how many bytes. Does
    /// nothing if the pool is growing or shrinking.
    pub(super) fn release_idle(&self, keep: u64) -> u64 {
        let is_over = Books::open(&self.shards).held > keep;
        let backing = is_over.then(|| self.backing.try_lock()).flatten();
        backing.and_then(|mut backing| self.release(&mut **backing, keep).ok()).unwrap_or(0)
    }

    fn release(&self, backing: &mut dyn Backing, keep: u64) -> Result<u64> {
        let mut books = Books::open(&self.shards);
        let (mut inquiry, held) = (books.inquiry(None), books.held);
        let units = books.all_spare_units(Some(&mut inquiry))?;
        // The top of a run goes first, which leaves the rest of it in one piece.
        let mut left = held;
        let over = units.iter().rev().take_while(|unit| {
            let is_over = left > keep;
            left -= unit.size();
            is_over
        });
        let kept = units.len() - over.count();
        let released = backing.release(&mut books, &units[kept..]);
        books.spent = books.spent.saturating_sub(held - books.held);
        books.forget_empty_shards();
        released.map(|()| held - books.held)
    }
}
