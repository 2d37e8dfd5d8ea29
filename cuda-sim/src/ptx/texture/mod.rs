//! Textures and surfaces.
//!
//! The handle of a texture or a surface is the address of its [`Descriptor`] in device memory, and
//! an array is an allocation whose rows are consecutive. So a fetch is a few ordinary reads, which
//! are checked for races and for uses after a free like any others.

mod descriptor;
mod sample;
mod surface;
mod texel;

pub(crate) use self::descriptor::{Descriptor, Image, Sampler};
pub(super) use self::sample::{Position, Request, fetch};
pub(super) use self::surface::{OutOfRange, locate};
pub(crate) use self::texel::channel_bytes;
