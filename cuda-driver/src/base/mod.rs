//! What every other module builds on: errors, the state of the process, locks, the thread pool, the
//! conventions of raw driver calls, the untyped form of a kernel launch, and the calls to the
//! operating system that `std` lacks.

mod checkpoint_veto;
#[allow(clippy::missing_errors_doc, reason = "its items are public only for `ext`")]
mod error;
mod launch;
pub(crate) mod os;
#[allow(clippy::missing_errors_doc, reason = "its items are public only for `ext`")]
pub(crate) mod process;
#[allow(clippy::missing_errors_doc, reason = "its items are public only for `ext`")]
mod raw;
mod rejected;
mod sync;
pub(crate) mod thread_pool;

pub use checkpoint_veto::CheckpointVeto;
pub(crate) use error::not_capturable;
pub use error::{capture_error, ensure, invalid};
pub(crate) use launch::Window;
pub use launch::{KernelCall, LaunchOptions};
pub(crate) use os::HUGE_PAGE;
pub use raw::{Handle, lacks_context, retry_once};
pub(crate) use raw::{is_ready, is_recognised};
pub use rejected::{Rejected, rejected};
pub(crate) use sync::{AtomicU64, Mutex, MutexGuard};
pub(crate) use thread_pool::Pieces;
pub use thread_pool::copy_threads;
