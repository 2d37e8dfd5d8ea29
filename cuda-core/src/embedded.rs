//! The macro that includes what `cuda-build` has written, and the items that only that code uses.

use std::ops::Deref;

pub use cuda_driver::ext::memory::Zeroable;
use cuda_driver::{Dynamic, Error, ErrorKind, Kernel, Launch, Result, Stream};

/// Declares a module with the kernels that your build script has compiled with the crate
/// `cuda-build`. The module's name is the one that the build script gave the program.
///
/// ```text
/// cuda_core::include_kernels!(mod blas);
///
/// let kernels = blas::Kernels::load(&device)?;
/// unsafe { kernels.saxpy.launch(&stream, grid, (2.0, &x, &mut y, n)) }?;
/// ```
///
/// The module has these items:
///
/// | item | what it is |
/// |---|---|
/// | `Kernels` | a struct with a typed [`Kernel`] for each kernel that the program names, and a method for each global |
/// | `Kernels::load(&device)` | loads the [best image](crate::Module::load_best) for the device, with no need for NVRTC |
/// | `images()` | returns the [`ImageSet`](crate::ImageSet) that is embedded in your program |
/// | a struct for each C++ struct that the kernels take | it has the fields that were named with [`Program::fields`](crate::Program::fields) |
#[macro_export]
macro_rules! include_kernels {
    ($(#[$attribute:meta])* $visibility:vis mod $name:ident $(;)?) => {
        $(#[$attribute])*
        #[allow(dead_code, unreachable_pub, unsafe_code, nonstandard_style)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery)]
        $visibility mod $name {
            // The user's crate may know this one by another name.
            use $crate as cuda_core;

            ::core::include!(::core::concat!(
                ::core::env!("OUT_DIR", "`include_kernels!` needs a build script that uses `cuda-build`"),
                "/cuda-build/",
                ::core::stringify!($name),
                ".rs",
            ));
        }
    };
}

/// Stands for a typed [`Kernel`] in a build for docs.rs, which has no compiler to tell the types.
/// It has no values, and lets a launch with any arguments pass the type check.
#[derive(Clone, Debug)]
pub enum UncompiledKernel {}

impl UncompiledKernel {
    /// Stands for [`Kernel::launch`].
    ///
    /// # Errors
    ///
    /// None, because it cannot be called.
    ///
    /// # Safety
    ///
    /// The same as for `Kernel::launch`.
    pub unsafe fn launch<'a, A>(&self, _: &Stream, _: impl Into<Launch<'a>>, _: A) -> Result<()> {
        match *self {}
    }
}

impl Deref for UncompiledKernel {
    type Target = Kernel<Dynamic>;

    fn deref(&self) -> &Kernel<Dynamic> {
        match *self {}
    }
}

/// Returns the error with which a build for docs.rs fails to load its kernels.
pub fn not_compiled() -> Error {
    let message = "the kernels were not compiled, because the build had `DOCS_RS` set and no NVRTC";
    Error::new(ErrorKind::CompilerNotFound, message)
}
