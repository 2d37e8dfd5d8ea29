//! Launches that a capture keeps from the driver, which is slow to capture one.
//!
//! In the graph, one empty node stands for each run of them. Whatever else is captured, by us or by
//! another library, follows that node and ends the run, so the launches can be put in afterwards.

use std::ops::Range;

use cuda_sys::driver as sys;

use super::record::Record;
use super::{Frontier, with_record};
use crate::launch::Calls;
use crate::memory::Use;
use crate::raw::Handle;
use crate::{Result, Stream};

/// The launches that are missing from a captured graph.
pub struct Withheld {
    /// In the order in which they were made.
    pub calls: Calls,
    /// Each run's empty node, and its calls.
    pub runs: Vec<(Handle<sys::CUgraphNode>, Range<usize>)>,
    /// Where the uses of each early operation, withheld or not, end among
    /// [those of the capture](super::Captured::into_uses). It has too few if one has failed, or is
    /// a foreign call.
    pub ends: Vec<usize>,
}

/// As [`submit`](super::submit), for a launch with no options. `add` has the driver capture it, or
/// else puts it in the list that it is given.
#[inline]
pub(crate) fn launch(
    stream: &Stream,
    uses: &[Use],
    shape: usize,
    add: impl FnOnce(Option<&mut Calls>) -> Result<()>,
) -> Result<()> {
    with_record(stream, |record, member| {
        // After a fork, later work may have to follow this very launch.
        if record.notes_nodes || record.seen.withheld.is_none() {
            return record.submit(member, uses, shape, None, || add(None));
        }
        record.note_early(uses, shape)?;
        record.withhold(stream, add).inspect_err(|_| record.lose_count_of_nodes())
    })
}

impl Record {
    #[inline]
    fn withhold(
        &mut self,
        stream: &Stream,
        add: impl FnOnce(Option<&mut Calls>) -> Result<()>,
    ) -> Result<()> {
        let Withheld { calls, runs, .. } = self.seen.withheld.as_mut().expect("it withholds");
        let (frontier, next) = (Frontier::of(stream)?, calls.len());
        match runs.last_mut() {
            Some((node, run)) if frontier.only_node().map(Handle::get) == Some(node.get()) => {
                run.end += 1
            }
            // SAFETY: the frontier is fresh.
            _ => runs.push((unsafe { frontier.add_empty(stream) }?, next..next + 1)),
        }
        add(Some(calls))
    }
}
