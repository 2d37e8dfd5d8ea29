//! Tensor maps: descriptors for bulk copies between global and shared memory (TMA).

mod layout;
mod map;
mod rules;
mod workaround;

pub use layout::TensorLayout;
pub use map::TensorMap;
