//! Another library's calls, which may add any number of nodes and count as one operation.

use cuda_driver::Stream;
use cuda_driver::ext::base::Handle;
use cuda_driver::ext::uses::Use;
use cuda_sys::Result;

use super::frontier::Frontier;
use super::open::with_record;

/// Stands for every foreign call in the topology hash.
const FOREIGN_CALL: usize = usize::MAX;

/// Orders `stream` for `uses`, runs `call`, and records all that it has captured as one operation.
/// The record is not borrowed during `call`, which may capture operations of ours too.
pub(super) fn record_foreign_call(
    stream: &Stream,
    uses: &[Use],
    call: &mut dyn FnMut(),
) -> Result<()> {
    let (node_before, operations_before) = with_record(stream, |record, member| {
        record.order_ahead(member, uses)?;
        record.end_run(member);
        let node = Frontier::of(stream)?.only_node().map(Handle::get);
        Ok((node, record.seen.operations.len()))
    })?;
    call();
    with_record(stream, |record, member| {
        let is_linear = record.is_linear;
        let has_nested_operations = record.seen.operations.len() != operations_before;
        // Later work follows an operation through its last node, so the call needs one of its own.
        let add_last_node = || {
            let frontier = Frontier::of(stream)?;
            let is_new = frontier.only_node().is_some_and(|node| Some(node.get()) != node_before);
            if is_linear || (is_new && !has_nested_operations) {
                return Ok(());
            }
            // SAFETY: no call has been made with the stream since the frontier was read.
            unsafe { frontier.add_empty(stream) }.map(drop)
        };
        let added = record.add_operation(member, uses, FOREIGN_CALL, None, add_last_node);
        added.inspect_err(|_| record.abandon())
    })
}
