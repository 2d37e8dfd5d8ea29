//! What the safe layers share beyond the public API. It can change in any release.

use crate::nvrtc::Installation;
use crate::{Image, Result};

pub use crate::activity::Activity;
pub use crate::image::elf::{Elf, Symbol};
pub use crate::image::names::{CppType, Name, Passing};
pub use crate::image::parameters::parameter_counts;
pub use crate::image::ptx::tokens as ptx_tokens;
pub use crate::load::choice::{alternative_to, compiler_for, selected_compiler, with_compiler};
pub use crate::load::driver::driver_file;
pub use crate::load::located::Located;
pub use crate::location::location_id;

/// All that `image` knows of its names.
pub fn names(image: &Image) -> &[Name] {
    &image.names
}

/// Gives `image` what its compiler said.
pub fn annotated(mut image: Image, names: Vec<Name>, log: String) -> Image {
    (image.names, image.log) = (names, log);
    image
}

/// NVRTC's file. Does not load it.
pub fn compiler() -> Result<&'static Located> {
    Ok(&Installation::get()?.library)
}

/// nvJitLink's file. Does not load it.
pub fn linker() -> Result<&'static Located> {
    crate::load::nvjitlink::get()
}
