//! Executables: graphs that have been instantiated, and are ready to replay.

mod disabling;
mod instantiate;
mod replay;
mod set;
mod state;
mod update;

pub use state::Executable;
