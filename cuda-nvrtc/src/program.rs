//! The builder that describes a compilation.

use std::path::{self, Path, PathBuf};
use std::{fmt, fs};

use cuda_sys::{Arch, Format, Image, Result};
#[cfg(doc)]
use cuda_sys::{Error, ErrorKind};

use crate::cache::Cache;
use crate::flags::{Flags, LINK_WIDE_SETTINGS, invalid_option};
use crate::job::Job;
use crate::options::CompileOption;
use crate::source::Source;
use crate::targets::with_compiler_for;
use crate::text::decode;

/// CUDA C++ source code, together with the options for compiling it.
///
/// Source that was written for nvcc usually compiles as it is. It can include the standard headers
/// that device code uses, such as `stdint.h`, and those that were installed with NVRTC, such as
/// `cuda_fp16.h`. It can also have host functions that launch its kernels. Those functions are left
/// out of the image, which then knows the C++ name of every kernel.
///
/// Compiling blocks the calling thread. Several threads can compile different programs in parallel.
/// If they compile the same program through the same [`Cache`], they share one compilation, unless
/// that cache is off or the program cannot be cached.
#[derive(Clone)]
#[doc(alias = "nvrtcCreateProgram", alias = "nvrtcDestroyProgram")]
pub struct Program {
    pub(crate) source: Source,
    pub(crate) flags: Flags,
    cache: Option<Cache>,
}

impl Program {
    /// Creates a program from source text.
    pub fn new(source: impl Into<String>) -> Self {
        Self::from_source(Source::new(source.into().as_bytes(), "program.cu".into()))
    }

    /// Creates a program from a source file, and blocks while it reads the file. `#include "…"`
    /// looks in the file's folder before the include folders. Like a header, the file can be
    /// UTF-16 if it has a byte order mark, and can end its lines with LF, CR LF or CR.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Io`] if the file cannot be read.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        match read_source(path) {
            Ok(source) => Ok(Self::from_source(source)),
            Err(error) => Err(error.context(format!("reading {}", path.display()))),
        }
    }

    fn from_source(source: Source) -> Self {
        Self { source, flags: Flags::default(), cache: None }
    }

    /// Sets the name that diagnostics use for the source. `#include "…"` looks in the folder of
    /// this name before the include folders. The default is `program.cu`, in the working directory.
    #[must_use]
    pub fn file_name(mut self, name: impl Into<PathBuf>) -> Self {
        self.source.file_name = name.into();
        self
    }

    /// Names a kernel in C++ syntax, such as `saxpy` or `ops::reduce<float, 256>`. This
    /// instantiates the kernel if it is a template. A module can then find the kernel by that name,
    /// and check the types of its parameters.
    ///
    /// To choose between overloads, use a cast: `(void(*)(float*))scale`.
    #[must_use]
    #[doc(alias = "nvrtcAddNameExpression", alias = "nvrtcGetLoweredName")]
    pub fn kernel(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.source.names.insert(name.clone(), name);
        self
    }

    /// Calls [`kernel`](Self::kernel) for each of `names`.
    #[must_use]
    pub fn kernels(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        names.into_iter().fold(self, Self::kernel)
    }

    /// Names a `__device__` or `__constant__` variable, so that a module can find it by that name
    /// and check its type.
    #[must_use]
    pub fn global(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        let address = format!("&{}", name.trim_start_matches('&'));
        self.source.globals.insert(name.clone());
        self.source.names.insert(name, address);
        self
    }

    /// Names the fields of a struct, so that the image records their offsets and types. A module
    /// can then check a Rust struct field by field, and a build script can write that Rust struct.
    ///
    /// `name` is written as in C++, and can be an alias or an instance of a template. The
    /// compilation fails if a field is private, static, a reference or a bit field, or if its type
    /// has no name. It also fails if a plain struct has more fields than are named, unless one of
    /// the names is `".."`.
    #[must_use]
    pub fn fields(
        mut self,
        name: impl Into<String>,
        fields: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let fields = fields.into_iter().map(|field| field.as_ref().into()).collect();
        self.source.structs.insert(name.into(), fields);
        self
    }

    /// Adds an in-memory header, replacing any earlier one of the same name. An `#include` of
    /// exactly `name` uses this header in preference to any file.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.source.headers.insert(name.into().into(), decode(text.into().as_bytes()));
        self
    }

    /// Adds a folder to search for headers. It is searched after the folders that were added
    /// earlier, and before those of NVRTC's installation.
    #[must_use]
    pub fn include_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.flags.add_path("--include-path=", folder.as_ref());
        self
    }

    /// Defines a macro, as `#define name value` would.
    #[must_use]
    pub fn define(self, name: &str, value: impl fmt::Display) -> Self {
        self.flag(format!("--define-macro={name}={value}"))
    }

    /// Sets an option. If the option can have only one value, this replaces any earlier value.
    #[must_use]
    pub fn option(mut self, option: CompileOption) -> Self {
        option.apply(&mut self.flags);
        self
    }

    /// Passes one argument to NVRTC unchanged, such as `--restrict`. The architecture cannot be set
    /// this way.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.add(flag.into());
        self
    }

    /// Uses `cache` instead of the [global cache](Cache::global).
    #[must_use]
    pub fn cache(mut self, cache: &Cache) -> Self {
        self.cache = Some(cache.clone());
        self
    }

    /// Compiles to machine code for `arch`, such as the architecture of a device. Blocks until the
    /// image has been compiled or read from the cache.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Compile`] if the source has errors. The message is the compiler's output,
    ///   which [`Error::diagnostics`] parses. If one of CUDA's headers is missing, the message says
    ///   what to install. A kernel that calls a host function, such as `cudaMemcpy`, is an error
    ///   too.
    /// - [`ErrorKind::CompilerNotFound`], which lists every place that was tried.
    /// - [`ErrorKind::Unsupported`] if no installed NVRTC supports `arch`.
    /// - [`ErrorKind::InvalidArgument`] if any input contains a NUL, or if an option does not apply
    ///   to this NVRTC or this output format. A program without its own cache can also fail as
    ///   [`Cache::global`] does.
    /// - [`ErrorKind::Forbidden`] while the process exits, and in the child of a `fork` that
    ///   happened while another thread was compiling or linking.
    #[doc(alias = "nvrtcCompileProgram", alias = "nvrtcGetCUBIN", alias = "nvrtcGetCUBINSize")]
    pub fn to_cubin(&self, arch: Arch) -> Result<Image> {
        self.compile(Format::Cubin, arch, None)
    }

    /// Compiles to PTX, which the driver can load on `arch` or any later architecture, unless
    /// `arch` is a [specific](Arch::specific) or [family](Arch::family) variant. Blocks until the
    /// image has been compiled or read from the cache.
    ///
    /// # Errors
    ///
    /// The same as for [`to_cubin`](Self::to_cubin).
    #[doc(alias = "nvrtcGetPTX", alias = "nvrtcGetPTXSize")]
    pub fn to_ptx(&self, arch: Arch) -> Result<Image> {
        self.compile(Format::Ptx, arch, None)
    }

    /// Compiles to LTO-IR, for a [`Linker`](crate::Linker). Blocks until the image has been
    /// compiled or read from the cache.
    ///
    /// # Errors
    ///
    /// Those of [`to_cubin`](Self::to_cubin), and [`ErrorKind::InvalidArgument`] if the program
    /// sets `--ftz`, `--prec-div` or `--fmad`, because LTO-IR does not preserve these settings.
    #[doc(alias = "nvrtcGetLTOIR", alias = "nvrtcGetLTOIRSize")]
    pub fn to_lto_ir(&self, arch: Arch) -> Result<Image> {
        for setting in LINK_WIDE_SETTINGS {
            if let Some(flag) = self.flags.find(setting.compiler_flag) {
                let reason = "would be lost in LTO-IR; pass the program itself to a `Linker`";
                return Err(invalid_option(&flag, reason));
            }
        }
        self.compile(Format::LtoIr, arch, None)
    }

    /// Compiles through the program's own cache, or else `fallback_cache`, or else the global
    /// cache.
    pub(crate) fn compile(
        &self,
        format: Format,
        arch: Arch,
        fallback_cache: Option<&Cache>,
    ) -> Result<Image> {
        let cache = Cache::or_global(self.cache.as_ref().or(fallback_cache))?;
        with_compiler_for(arch, || Job::new(&self.source, &self.flags, format, arch)?.run(cache))
    }
}

fn read_source(path: &Path) -> Result<Source> {
    let path = path::absolute(path)?;
    Ok(Source { path: Some(path.clone()), ..Source::new(&fs::read(&path)?, path) })
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("file_name", &self.source.file_name)
            .field("names", &self.source.names.keys())
            .field("flags", &self.flags)
            .finish_non_exhaustive()
    }
}
