//! Sharing memory with other libraries in the process. `docs/interop.md` describes what users see.

mod borrowed;
mod call;
#[allow(clippy::missing_errors_doc, reason = "its items are public only for `ext`")]
mod export;
mod lend;

pub use export::{Export, Shared, note_foreign_write};
pub use lend::Lend;
