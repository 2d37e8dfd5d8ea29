//! Graphs that are ready to replay.

mod edits;
mod replay;

pub use replay::Executable;
