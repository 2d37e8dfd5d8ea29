//! What the facade needs beyond the public API. It can change in any release.

use crate::{Arch, Image, Linker, Program, Result};

/// What can be made into a loadable image.
pub trait Recipe: Clone {
    /// Makes machine code.
    fn cubin(&self, arch: Arch) -> Result<Image>;
    /// Makes PTX.
    fn ptx(&self, arch: Arch) -> Result<Image>;
    /// Takes out the options that only the assembler uses.
    fn forget_assembler(&mut self);
}

macro_rules! recipes {
    ($($type:ty),*) => {$(
        impl Recipe for $type {
            fn cubin(&self, arch: Arch) -> Result<Image> {
                self.to_cubin(arch)
            }

            fn ptx(&self, arch: Arch) -> Result<Image> {
                self.to_ptx(arch)
            }

            fn forget_assembler(&mut self) {
                self.flags.forget_assembler();
            }
        }
    )*};
}
recipes!(Program, Linker);
