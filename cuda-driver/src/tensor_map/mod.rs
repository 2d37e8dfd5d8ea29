//! Descriptors for the bulk copies between global and shared memory.

mod layout;
mod map;
mod rules;
mod workaround;

pub use layout::TensorLayout;
pub use map::TensorMap;
