//! Arrays, and the textures and surfaces that kernels reach them through.

mod array;
mod lifetime;
mod objects;
mod sampling;
mod shape;
mod texel;

pub use array::{Array, Mipmap};
pub use objects::{Surface, Texture};
pub use sampling::{Edge, Sampling};
pub use shape::ArrayShape;
pub use texel::Texel;
