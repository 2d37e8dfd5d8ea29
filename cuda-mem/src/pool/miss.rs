//! What a request tries, in order, when its stream's own memory does not serve it.

use super::backing::{Backing, Request, Supply};
use super::ordering::{Books, Placed};
use super::{Core, siblings};
use crate::nesting::unless_nested;
use crate::{Result, Shortage, Stream, ext};

/// This part of the device's memory may be held only so that streams need not wait for each other.
const INDEPENDENCE_PART: u64 = 8;

impl Core {
    /// `requested` is what the caller asked for, of which `size` is the padded form.
    #[inline(always)]
    pub(super) fn miss(&self, stream: &Stream, size: u64, requested: usize) -> Result<Placed> {
        ext::run_deferred();
        match self.shards.refusal.of(size) {
            Some(mut shortage) if self.on_pressure.is_none() => {
                shortage.requested = requested;
                Err(shortage.into())
            }
            _ => self.persist(stream, size, requested),
        }
    }

    /// Searches for as long as other pools or the pressure callback make room.
    #[inline(never)]
    fn persist(&self, stream: &Stream, size: u64, requested: usize) -> Result<Placed> {
        if let Some(placed) = self.shards.unpark_and_allocate(stream, size)? {
            return Ok(placed);
        }
        let mut may_trim_others = true;
        loop {
            let mut books = Books::open(&self.shards);
            let (lacking, is_at_limit) = match self.search(&mut books, stream, size)? {
                Supply::Placed(placed) => return Ok(placed),
                Supply::Exhausted { lacking } => (lacking, false),
                Supply::AtLimit => (0, true),
            };
            let shortage = books.shortage(requested);
            // Otherwise it may only be that some stream has not finished yet.
            if is_at_limit && (self.may_wait || size > books.limit - books.live()) {
                books.note_refusal(size, &shortage);
            }
            drop(books);
            if lacking > 0
                && may_trim_others
                && siblings::make_room(&self.device, lacking, Some(self))
            {
                may_trim_others = false;
            } else if self.report_pressure(&shortage) {
                may_trim_others = true;
            } else {
                return Err(shortage.into());
            }
        }
    }

    fn search(&self, books: &mut Books, stream: &Stream, size: u64) -> Result<Supply> {
        let mut backing = None;
        let to = loop {
            let to = books.enter(stream)?;
            if let Some(placed) = books.take_ready(to, size)? {
                return Ok(Supply::Placed(placed));
            }
            if backing.is_some() {
                break to;
            }
            if let Some(held) = self.backing.try_lock() {
                backing = Some(held);
                break to;
            }
            // Whoever has the backing may be adding or putting back what this request needs.
            backing = books.unlocked(|| self.backing.lock());
            if backing.is_none() {
                // The request comes from the pool's own upstream.
                return Ok(Supply::Exhausted { lacking: 0 });
            }
        };
        let request = Request { stream, to, size, may_wait: self.may_wait };
        let backing = backing.as_mut().expect("the loop ends with it");
        self.climb(books, &mut ***backing, &request)
    }

    /// The steps after other streams' idle memory.
    fn climb(
        &self,
        books: &mut Books,
        backing: &mut dyn Backing,
        request: &Request,
    ) -> Result<Supply> {
        let Request { to, size, may_wait, .. } = *request;
        if size > books.limit - books.live() {
            return Ok(Supply::AtLimit);
        }
        let allowance = self.device.properties().total_memory as u64 / INDEPENDENCE_PART;
        let (could_wait, held) = (may_wait && books.has_run(size), books.held);
        if (!could_wait || books.spent + size <= allowance)
            && let placed @ Supply::Placed(_) = backing.grow(books, request)?
        {
            books.spent += if could_wait { books.held - held } else { 0 };
            return Ok(placed);
        }
        if books.give_up_on_growth(size)
            && let Some(placed) = books.take_ready(to, size)?
        {
            return Ok(Supply::Placed(placed));
        }
        let placed =
            if may_wait { books.take_busy(to, size) } else { books.take_any_ready(to, size)? };
        placed
            .map_or_else(|| backing.rearrange(books, request), |placed| Ok(Supply::Placed(placed)))
    }

    /// Calls the pressure callback, and says whether to try again.
    fn report_pressure(&self, shortage: &Shortage) -> bool {
        let callback = self.on_pressure.as_ref();
        callback.and_then(|callback| unless_nested(self, || callback(shortage))).unwrap_or(false)
    }
}
