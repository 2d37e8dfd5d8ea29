//! Foreign calls, which may add any number of nodes.

use cuda_sys::driver as sys;

use super::{Frontier, with_record};
use crate::memory::Use;
use crate::{Result, Stream};

/// Where the capture stood before a foreign call.
pub(crate) struct CallStart {
    node: Option<sys::CUgraphNode>,
    operations: usize,
}

/// Orders the captured `stream` for a call that has `uses`, unless the graph cannot have those.
pub(crate) fn begin_call(stream: &Stream, uses: &[Use]) -> Result<CallStart> {
    with_record(stream, |record, member| {
        record.order_ahead(member, uses)?;
        let node = Frontier::of(stream)?.only_node().map(|node| node.get());
        Ok(CallStart { node, operations: record.seen.operations.len() })
    })
}

/// Notes all that was captured on `stream` since `start` as one operation.
pub(crate) fn end_call(stream: &Stream, uses: &[Use], start: CallStart) -> Result<()> {
    with_record(stream, |record, member| {
        let (needs_node, is_alone) =
            (record.notes_nodes, record.seen.operations.len() == start.operations);
        // Later work follows an operation through its last node, which must be its own.
        let end = || {
            let frontier = Frontier::of(stream)?;
            let has_own = frontier.only_node().is_some_and(|node| Some(node.get()) != start.node);
            if !needs_node || (has_own && is_alone) {
                return Ok(());
            }
            // SAFETY: the frontier is fresh.
            unsafe { frontier.add_empty(stream) }.map(drop)
        };
        let noted = record.submit(member, uses, usize::MAX, None, end);
        record.lose_count_of_nodes();
        noted.inspect_err(|_| record.abandon())
    })
}
