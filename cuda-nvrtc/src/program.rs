//! What to compile.

use crate::compilation::Compilation;
use crate::{Arch, Error, ErrorKind, Image, Installation, Result, supported_archs};

/// CUDA C++ source, and how to compile it.
///
/// The headers that were installed with NVRTC, such as `cuda_fp16.h`, can be included with no
/// set-up.
#[derive(Clone, Debug)]
#[doc(alias = "nvrtcCreateProgram")]
pub struct Program {
    source: String,
    file_name: String,
    names: Vec<String>,
    flags: Vec<String>,
}

impl Program {
    /// A program of one source file.
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), file_name: "program.cu".into(), names: vec![], flags: vec![] }
    }

    /// What diagnostics call the source. The default is `program.cu`.
    #[must_use]
    pub fn file_name(mut self, name: impl Into<String>) -> Self {
        self.file_name = name.into();
        self
    }

    /// Names a kernel as C++ would, as in `saxpy` or `ops::reduce<float, 256>`, so that a module
    /// finds it by that name. A template is instantiated.
    #[must_use]
    #[doc(alias = "nvrtcAddNameExpression")]
    pub fn kernel(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// Passes one argument to NVRTC as it stands, as in `-DTILE=16`.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Compiles to machine code for `arch`.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Compile`], shown with the compiler's diagnostics.
    /// - [`ErrorKind::CompilerNotFound`], listing every place tried.
    /// - [`ErrorKind::Unsupported`] if this NVRTC does not know `arch`.
    /// - [`ErrorKind::InvalidArgument`] for a NUL in any input, or a flag that NVRTC refuses.
    #[doc(alias = "nvrtcCompileProgram", alias = "nvrtcGetCUBIN")]
    pub fn to_cubin(&self, arch: Arch) -> Result<Image> {
        self.compile("sm", arch, Compilation::cubin)
    }

    /// Compiles to PTX, which the driver translates for `arch` or any later architecture.
    ///
    /// # Errors
    ///
    /// As [`to_cubin`](Self::to_cubin).
    #[doc(alias = "nvrtcGetPTX")]
    pub fn to_ptx(&self, arch: Arch) -> Result<Image> {
        self.compile("compute", arch, Compilation::ptx)
    }

    fn compile(
        &self,
        target: &str,
        arch: Arch,
        output: fn(&Compilation) -> Result<Image>,
    ) -> Result<Image> {
        let installation = Installation::get()?;
        let supported = supported_archs()?;
        if !supported.contains(&arch) {
            let known = Vec::from_iter(supported.iter().map(Arch::to_string)).join(", ");
            let message = format!("{installation:?} cannot compile for {arch}, only for {known}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }

        let mut flags = vec![format!("-arch={target}_{}{}", arch.major(), arch.minor()).into()];
        // NVRTC's own cache starts the driver, which takes time and spoils a later `fork`.
        if installation.version() >= (12, 9) {
            flags.push("--no-cache".into());
        }
        flags.extend(self.flags.iter().map(|flag| flag.clone().into_bytes()));
        let folders = installation.include_folders();
        flags.extend(folders.iter().map(|f| [b"-I", f.as_os_str().as_encoded_bytes()].concat()));

        let source = self.source.trim_start_matches('\u{feff}');
        let compilation = Compilation::run(source, &self.file_name, &self.names, &flags)?;
        self.names.iter().try_fold(output(&compilation)?, |image, name| {
            Ok(image.with_name(name, compilation.symbol(name)?))
        })
    }
}
