//! Noting the buffers that a capture allocates or grows, and what it does with them. Their values
//! depend on the captured work being run, which [`Outputs`] then keeps track of.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cuda_driver::Stream;
use cuda_driver::ext::base::capture_error;
use cuda_driver::ext::stream::InitialValues;
use cuda_driver::ext::uses::{AllocationRef, Origin, Use, Validity, WorkStatus};
use cuda_sys::Result;

use super::open::with_record;
use super::record::{Purpose, Record};
use crate::uses::{AllocatedBuffer, InitialWrite, Outputs};

impl Record {
    /// The capture's outputs, which are created on first use.
    fn outputs(&mut self) -> &mut Outputs {
        let is_step = self.purpose != Purpose::Graph;
        let stream = &self.members[0].stream;
        self.outputs
            .get_or_insert_with(|| Outputs::new(self.id, stream.clone().filter(|_| is_step)))
    }

    /// Notes a use by the capture's next operation, if the capture has allocated that buffer.
    #[inline]
    pub(super) fn note_output_use(&self, used: Use) {
        let validity = used.memory.validity();
        let Some(origin) = validity.and_then(|validity| validity.origin_in(self.id)) else {
            return;
        };
        let writes = origin.writes.load(Relaxed);
        if used.access.is_write() {
            origin.writes.store(writes.saturating_add(1), Relaxed);
            // A read from outside the capture may have been allowed so far, but is not from now on.
            used.memory.require_full_check();
        } else if writes == 0 {
            origin.is_read_before_written.store(true, Relaxed);
        }
    }

    /// How many buffers the capture has allocated.
    pub(super) fn allocated_count(&self) -> usize {
        self.outputs.as_ref().map_or(0, |outputs| outputs.allocated.len())
    }

    /// Fails if the body of the innermost conditional has allocated a buffer, has filled it or
    /// copied into it, and has not dropped it. If the body did not run, the buffer would be left
    /// without those values.
    pub(super) fn check_none_escapes(&self) -> Result<()> {
        let older = self.open_scope().older_outputs;
        let escapes =
            |buffer: &AllocatedBuffer| buffer.expects_values() && !self.is_only_holder(buffer);
        if self.outputs.iter().flat_map(|outputs| &outputs.allocated[older..]).any(escapes) {
            return Err(capture_error(
                "a buffer that is allocated in the body of a conditional would have no values if \
                 the body does not run; allocate it before the conditional, or drop it in the body",
            ));
        }
        Ok(())
    }

    /// Whether a buffer is alive only because the capture keeps it, as it does with buffers that
    /// are not from its arena.
    fn is_only_holder(&self, buffer: &AllocatedBuffer) -> bool {
        let mut kept = self.seen.memories.iter().filter_map(|memory| memory.allocation.as_ref());
        kept.any(|allocation| {
            let validity = allocation.borrow().validity();
            validity.is_some_and(|validity| Arc::ptr_eq(validity, &buffer.validity))
                && allocation.is_unique()
        })
    }
}

/// Notes that the capture of `stream` has just allocated `bytes` of `memory`, and returns the
/// buffer's validity. `reuses_bytes` says whether earlier buffers of the same capture had some of
/// those bytes.
pub(super) fn note_allocation(
    stream: &Stream,
    memory: AllocationRef,
    bytes: usize,
    reuses_bytes: bool,
) -> Result<Arc<Validity>> {
    with_record(stream, |record, _| {
        if record.purpose != Purpose::Graph && record.outputs().step_arena.is_none() {
            record.outputs().step_arena = record.seen.arena_memory.clone();
        }
        let outputs = record.outputs();
        let validity = Arc::new(Validity::allocated_in(Origin {
            capture: outputs.capture(),
            index: outputs.allocated.len(),
            bytes,
            is_from_arena: memory.placed().is_some(),
            ..Origin::default()
        }));
        memory.set_validity(validity.clone());
        let tracker = memory.placed().filter(|_| outputs.is_of_step());
        outputs.allocated.push(AllocatedBuffer {
            validity: validity.clone(),
            tracker: tracker.map(|placed| placed.whole.clone()),
            reuses_bytes,
            is_replaced_first: false,
            initial_write: None,
        });
        Ok(validity)
    })
}

/// See [`Recorder::note_replacement`](cuda_driver::ext::stream::Recorder::note_replacement).
pub(super) fn note_replacement(
    stream: &Stream,
    memory: AllocationRef,
    address: u64,
    initial: Option<InitialValues>,
) {
    let Some(origin) = memory.validity().and_then(|validity| validity.origin.as_ref()) else {
        return;
    };
    let writes = origin.writes.load(Relaxed);
    // The old write is returned, because it must not be dropped while the record is borrowed.
    let _old_write = with_record(stream, |record, _| {
        let is_in_body = record.is_in_body();
        let outputs = record.outputs();
        // If a step fails, this write is queued by itself, so that the buffer still gets its
        // values. Other captures have no such fallback, and neither does a write in a conditional's
        // body, which might never have run.
        let values = initial.filter(|_| outputs.is_of_step() && !is_in_body);
        let write = values.map(|values| InitialWrite {
            values,
            allocation: memory.whole().retain(),
            address,
            write_count: writes,
        });
        let buffer = &mut outputs.allocated[origin.index];
        buffer.is_replaced_first |= writes == 1 && !origin.is_read_before_written.load(Relaxed);
        Ok(mem::replace(&mut buffer.initial_write, write))
    });
}

/// See [`Recorder::note_growth`](cuda_driver::ext::stream::Recorder::note_growth).
pub(super) fn note_growth(
    stream: &Stream,
    memory: AllocationRef,
) -> Result<Option<Arc<WorkStatus>>> {
    with_record(stream, |record, _| {
        let validity = memory.validity_or_new();
        let older = record.open_scope().older_outputs;
        // If the innermost scope (the graph, or a conditional's body) allocated this buffer, the
        // growth runs whenever the rest of that scope does.
        if validity.origin_in(record.id).is_some_and(|origin| origin.index >= older) {
            return Ok(None);
        }
        if record.is_in_body() {
            return Err(capture_error(
                "a buffer cannot grow in the body of a conditional, since its new elements would \
                 have no values if the body does not run; grow it before the conditional",
            ));
        }
        let outputs = record.outputs();
        validity.change(|state| state.note_growth(outputs.capture(), outputs.is_of_step()));
        memory.require_full_check();
        outputs.grown.push(validity.clone());
        Ok(Some(outputs.status.clone()))
    })
}
