//! The way in for the operations of captured streams.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::ext::nodes::KernelCall;
use cuda_driver::ext::stream::{BatchedCopy, InitialValues, Involvement, Recorder};
use cuda_driver::ext::uses::{AllocationRef, Use, WorkStatus};
use cuda_driver::{OwnedSlice, Stream};
use cuda_sys::Result;

use super::batches::launch_batch;
use super::blocks::allocate;
use super::buffers::{note_allocation, note_growth, note_replacement};
use super::foreign_calls::record_foreign_call;
use super::forks::{add_fork_point, wait_for_fork_point};
use super::open::with_record;
use super::outside::{check_use_outside, involvement};
use super::record::Purpose;
use super::uploads::keep_values;

/// Passes each operation on to the record of its stream's capture.
pub(super) struct GraphRecorder;

impl Recorder for GraphRecorder {
    fn capture_id(&self, stream: &Stream) -> Result<u64> {
        with_record(stream, |record, _| Ok(record.id))
    }

    fn is_step(&self, stream: &Stream) -> Result<bool> {
        with_record(stream, |record, _| Ok(record.purpose != Purpose::Graph))
    }

    fn record(
        &self,
        stream: &Stream,
        uses: &[Use],
        call: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        with_record(stream, |record, member| record.add_copy_or_other(member, uses, call))
    }

    fn record_launch(
        &self,
        stream: &Stream,
        kernel: &KernelCall,
        uses: &[Use],
        call: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        with_record(stream, |record, member| record.add_launch(member, kernel, uses, call))
    }

    fn record_foreign_call(
        &self,
        stream: &Stream,
        uses: &[Use],
        call: &mut dyn FnMut(),
    ) -> Result<()> {
        record_foreign_call(stream, uses, call)
    }

    unsafe fn record_batch(
        &self,
        stream: &Stream,
        copies: &[BatchedCopy],
        uses: &[Use],
    ) -> Result<bool> {
        // SAFETY: the caller makes the same promise.
        unsafe { launch_batch(stream, copies, uses) }
    }

    fn add_fork_point(&self, stream: &Stream, key: usize) -> Result<u64> {
        add_fork_point(stream, key)
    }

    fn wait_for_fork_point(&self, stream: &Stream, capture: u64, key: usize) -> Result<bool> {
        wait_for_fork_point(stream, capture, key)
    }

    fn keep_values(&self, stream: &Stream, values: &[u8]) -> Result<OwnedSlice<u8>> {
        keep_values(stream, values)
    }

    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<OwnedSlice<u8>> {
        allocate(stream, layout)
    }

    fn note_allocation(&self, stream: &Stream, memory: AllocationRef, bytes: usize) -> Result<()> {
        note_allocation(stream, memory, bytes, false).map(drop)
    }

    fn note_replacement(
        &self,
        stream: &Stream,
        memory: AllocationRef,
        address: u64,
        initial: Option<InitialValues>,
    ) {
        note_replacement(stream, memory, address, initial);
    }

    fn note_growth(
        &self,
        stream: &Stream,
        memory: AllocationRef,
    ) -> Result<Option<Arc<WorkStatus>>> {
        note_growth(stream, memory)
    }

    fn involvement(&self, stream: &Stream, memory: AllocationRef) -> Result<Involvement> {
        involvement(stream, memory)
    }

    fn check_use_outside(&self, stream: Option<u64>, used: Use) -> Result<()> {
        check_use_outside(stream, used)
    }
}
