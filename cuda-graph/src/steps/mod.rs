//! Steps: work that is captured anew each time, and run by updating an executable that is kept.

mod linear;
mod runner;

pub use runner::{Steps, StepsStatistics};
