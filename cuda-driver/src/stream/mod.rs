//! Streams and events, and the one way to queue work on a stream.
//!
//! Every operation describes itself as an [`Op`] and calls [`Stream::enqueue`]. That orders the
//! stream for the operation's memory and records the events that other streams need. During a
//! capture it passes the operation to the [`Recorder`] instead.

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

pub use event::Event;
pub use event_ops::event_node;
pub use handle::Stream;
pub use op::{MayWait, Op};
pub use recorder::{
    InitialValues, Involvement, Recorder, join_capture, leave_capture, set_recorder,
};
pub(crate) use recording::{Point, PointOrder};
pub(crate) use upload_buffer::MAX_SMALL_UPLOAD;
