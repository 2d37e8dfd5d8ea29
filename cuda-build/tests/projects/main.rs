//! Builds small cargo projects outside the checkout, as a user would, and runs them on the
//! simulator. No program finds an NVRTC when it runs.

mod example;
mod mistakes;
mod project;
mod types;
