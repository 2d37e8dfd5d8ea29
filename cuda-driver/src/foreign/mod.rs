//! Sharing memory with other libraries in the process. `docs/interop.md` says what users see.

mod borrowed;
mod call;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod export;
mod lend;
mod pointer;
mod users;

pub use export::{Export, Shared};
pub(crate) use export::{note_all_ended_exports, note_ended_exports};
pub use lend::Lend;
pub use pointer::PointerInfo;
pub(crate) use users::Users;
