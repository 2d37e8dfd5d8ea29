//! Steps: work that is captured anew each time, and is run by updating a cached executable.
//!
//! A step runs in one of two ways. A *linear step* is a single sequence of copies, fills, callbacks
//! and launches without options (`linear`). It runs as a few *segments*, whose nodes are changed
//! one by one (`segments`). Any other step has one executable, which the driver updates as a whole
//! (`whole`). The first linear step after a step that was not linear also runs as a whole, because
//! its capture has not deferred its launches.
//!
//! `cache` holds the executables of both kinds, and `runner` captures each step and picks its way.

mod cache;
mod linear;
mod runner;
mod segments;
mod whole;

pub use runner::{Steps, StepsStatistics};
