//! Finds races between the threads of one launch.
//!
//! Each access is stamped with its thread and with the launch's logical *time*, which rises
//! whenever threads synchronise. A thread *knows* an access if barriers, or fences and atomics,
//! order the access before the thread's next instruction. Two conflicting accesses race if the
//! thread of the later one does not know the earlier one, so a race is found whichever side runs
//! first.
//!
//! A `clock` is a set of accesses, `order` tracks what each thread knows, `record` describes an
//! access, and `history` keeps the records that later accesses are checked against.

mod clock;
mod history;
mod order;
mod record;

pub(super) use self::clock::{BLOCK_BITS, Clock, ThreadId, Time};
pub(super) use self::history::{GlobalHistory, SharedHistory};
pub(super) use self::order::{BlockOrder, Fenced, Knowledge};
pub(super) use self::record::{Kind, LINE_SIZE, Race, Record};
