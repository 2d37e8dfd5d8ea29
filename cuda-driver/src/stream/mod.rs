//! Streams and events, and how to queue work on a stream.
//!
//! An operation describes itself as an [`Op`] and calls [`Stream::enqueue`] or a variant of it.
//! That orders the stream for the operation's memory and records the events that other streams
//! need. During a capture it passes the operation to the [`Recorder`] instead. A launch's fast path
//! needs none of this, and calls the driver directly.
//!
//! [`crate::ordering`] defines the terms timeline, epoch and fence.

mod announced_capture;
mod create;
mod enqueue;
mod event;
mod event_ops;
mod foreign_users;
mod handle;
mod op;
#[allow(clippy::missing_errors_doc, reason = "its items are public only for `ext`")]
mod recorder;
mod recording;
mod upload_buffer;
mod waiting;

pub use announced_capture::AnnouncedCapture;
pub use event::{Event, adopt_event};
pub use event_ops::event_node;
pub use handle::Stream;
pub use op::{MayWait, Op};
pub use recorder::{
    BatchedCopy, InitialValues, Involvement, Recorder, join_capture, leave_capture, set_recorder,
};
pub(crate) use recording::{Point, PointOrder};
pub(crate) use upload_buffer::MAX_SMALL_UPLOAD;
