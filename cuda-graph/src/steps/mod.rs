//! Steps: work that is captured anew each time, and is run by updating a cached executable.
//!
//! A step runs in one of two ways. A *linear step* is a single sequence of launches, copies, fills
//! and callbacks (`linear`). It runs as a few *segments*, whose nodes are changed one by one
//! (`segments`). Any other step has one executable, which the driver updates as a whole (`whole`).
//! `cache` holds the executables of both kinds, and `runner` captures each step and picks its way.

mod cache;
mod linear;
mod runner;
mod segments;
mod whole;

pub use runner::{Steps, StepsStatistics};
