//! The records of the captures that this thread has open.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use cuda_driver::ext::base::capture_error;
use cuda_driver::{Stream, ext};
use cuda_sys::Result;

use super::record::Record;

thread_local! {
    /// The records of the open captures, the oldest first. The list has no destructor, so that the
    /// destructors of other thread-locals can still capture.
    pub(super) static OPEN: RefCell<ManuallyDrop<Vec<Record>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub(super) fn add_record(record: Record) {
    OPEN.with_borrow_mut(|open| {
        open.push(record);
        ext::base::set_open_captures(open.len());
    });
}

pub(super) fn remove_record(id: u64) -> Record {
    OPEN.with_borrow_mut(|open| {
        let at = open.iter().position(|record| record.id == id).expect("the capture is open");
        let record = open.remove(at);
        // The list is never dropped, so an empty one must hold no memory.
        open.shrink_to_fit();
        ext::base::set_open_captures(open.len());
        record
    })
}

/// Calls `visit` with the record of the capture of `stream`, and with the stream's index among its
/// members. `visit` must not drop the last handle to anything, because that can run a user's code,
/// which could need the record too.
#[inline]
pub(super) fn with_record<R>(
    stream: &Stream,
    visit: impl FnOnce(&mut Record, usize) -> Result<R>,
) -> Result<R> {
    ext::base::check()?;
    let Some(member) = ext::stream::capture_index(stream) else {
        return Err(capture_error("this stream is not being captured"));
    };
    OPEN.with_borrow_mut(|open| {
        let record = open.iter_mut().rfind(|record| record.has_member(member, stream));
        let record =
            record.ok_or_else(|| capture_error("another thread is capturing this stream"))?;
        record.check_is_in_open_scope(member)?;
        visit(record, member)
    })
}
