//! Sharing memory with other libraries in the process. `docs/interop.md` describes what users see.

mod borrowed;
mod call;
mod export;
mod lend;

pub use export::{Export, Shared};
pub use lend::Lend;
