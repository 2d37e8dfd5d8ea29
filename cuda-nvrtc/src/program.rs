//! What to compile.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::{fmt, fs};

use crate::flags::{self, Flags};
use crate::includes::without_bom;
use crate::job::Job;
use crate::targets::with_compiler_for;
use crate::{Arch, Cache, CompileOption, Error, ErrorKind, Format, Image, Result};

/// CUDA C++ source, and how to compile it.
///
/// The headers that were installed with NVRTC, such as `cuda_fp16.h`, can be included with no
/// set-up. Compiling blocks. Threads compile different programs in parallel, and the same one once.
#[derive(Clone)]
#[doc(alias = "nvrtcCreateProgram", alias = "nvrtcDestroyProgram")]
pub struct Program {
    pub(crate) source: Vec<u8>,
    pub(crate) file_name: PathBuf,
    pub(crate) headers: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Each with the C++ expression for its address.
    pub(crate) names: BTreeMap<String, String>,
    pub(crate) flags: Flags,
    pub(crate) cache: Option<Cache>,
}

impl Program {
    /// A program of one source text.
    pub fn new(source: impl Into<String>) -> Self {
        Self::of(source.into().as_bytes(), "program.cu".into())
    }

    /// A program of one source file, which is read now. Blocks for that. `#include "…"` looks in
    /// its folder first.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Io`], and [`ErrorKind::InvalidArgument`] if it is UTF-16.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let read = |path| match fs::read(path)? {
            source if source.starts_with(b"\xff\xfe") || source.starts_with(b"\xfe\xff") => {
                Err(Error::new(ErrorKind::InvalidArgument, "it is UTF-16; save it as UTF-8"))
            }
            source => Ok(Self::of(&source, path::absolute(path)?)),
        };
        let path = path.as_ref();
        read(path).map_err(|error| error.context(format!("reading {}", path.display())))
    }

    fn of(source: &[u8], file_name: PathBuf) -> Self {
        let mut source = without_bom(source).to_vec();
        // NVRTC ends no line at a lone CR, so the first comment would swallow such a source.
        if !source.contains(&b'\n') {
            source.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        let (headers, names, flags) = Default::default();
        Self { source, file_name, headers, names, flags, cache: None }
    }

    /// What diagnostics call the source, and whose folder `#include "…"` looks in first. The
    /// default is `program.cu`, in the working directory.
    #[must_use]
    pub fn file_name(mut self, name: impl Into<PathBuf>) -> Self {
        self.file_name = name.into();
        self
    }

    /// Names a kernel as C++ would, as in `saxpy` or `ops::reduce<float, 256>`. A template is
    /// instantiated. A module then finds it by that name, and checks its parameters' types.
    ///
    /// A cast picks one overload: `(void(*)(float*))scale`.
    #[must_use]
    #[doc(alias = "nvrtcAddNameExpression", alias = "nvrtcGetLoweredName")]
    pub fn kernel(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.names.insert(name.clone(), name);
        self
    }

    /// As [`kernel`](Self::kernel), for each of `names`.
    #[must_use]
    pub fn kernels(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        names.into_iter().fold(self, Self::kernel)
    }

    /// Names a `__device__` or `__constant__` variable, as [`kernel`](Self::kernel) does a kernel.
    #[must_use]
    pub fn global(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        let address = format!("&{}", name.trim_start_matches('&'));
        self.names.insert(name, address);
        self
    }

    /// Adds a header that needs no file, or replaces the one of that name. An `#include` that
    /// spells exactly `name` gets it, before any file.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.headers.insert(name.into().into(), without_bom(text.into().as_bytes()).into());
        self
    }

    /// Looks for headers in `folder`, after those given earlier and before the installation's.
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

    /// Sets an option. One that has a single value replaces its earlier value.
    #[must_use]
    pub fn option(mut self, option: CompileOption) -> Self {
        option.apply(&mut self.flags);
        self
    }

    /// Passes one argument to NVRTC as it stands, as in `--restrict`. The architecture is no flag.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.add(flag.into());
        self
    }

    /// Uses `cache` in place of [the process's](Cache::global).
    #[must_use]
    pub fn cache(mut self, cache: &Cache) -> Self {
        self.cache = Some(cache.clone());
        self
    }

    /// Compiles to machine code for `arch`, which may be a device's. Blocks until the compiler or
    /// the cache has given the image.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Compile`], shown as the compiler's output, which [`Error::diagnostics`] gives
    ///   as data. If one of CUDA's headers is missing, it says what to install.
    /// - [`ErrorKind::CompilerNotFound`], listing every place tried.
    /// - [`ErrorKind::Unsupported`] if no NVRTC that is installed knows `arch`.
    /// - [`ErrorKind::InvalidArgument`] for a NUL in any input, or an option that this NVRTC or
    ///   this kind of output cannot apply. Also as [`Cache::global`], if it has no other cache.
    /// - [`ErrorKind::Forbidden`] while the process exits, and in the child of a `fork` that
    ///   happened while another thread was compiling or linking.
    #[doc(alias = "nvrtcCompileProgram", alias = "nvrtcGetCUBIN", alias = "nvrtcGetCUBINSize")]
    pub fn to_cubin(&self, arch: Arch) -> Result<Image> {
        self.compile(Format::Cubin, arch, None)
    }

    /// Compiles to PTX, which the driver translates for `arch` or any later architecture. Blocks
    /// until the compiler or the cache has given the image.
    ///
    /// # Errors
    ///
    /// As [`to_cubin`](Self::to_cubin).
    #[doc(alias = "nvrtcGetPTX", alias = "nvrtcGetPTXSize")]
    pub fn to_ptx(&self, arch: Arch) -> Result<Image> {
        self.compile(Format::Ptx, arch, None)
    }

    /// Compiles to LTO-IR, for a [`Linker`](crate::Linker). Blocks until the compiler or the cache
    /// has given the image.
    ///
    /// # Errors
    ///
    /// As [`to_cubin`](Self::to_cubin), and [`ErrorKind::InvalidArgument`] with `--ftz`,
    /// `--prec-div` or `--fmad`, which LTO-IR would lose.
    #[doc(alias = "nvrtcGetLTOIR", alias = "nvrtcGetLTOIRSize")]
    pub fn to_lto_ir(&self, arch: Arch) -> Result<Image> {
        if let Some(flag) =
            flags::SETTLED_BY_LINK.iter().find_map(|(flag, _)| self.flags.find(flag))
        {
            let why = "would be lost in LTO-IR; give the program itself to a `Linker`";
            return Err(flags::refusal(&flag, why));
        }
        self.compile(Format::LtoIr, arch, None)
    }

    /// `cache` is for a program that has none of its own.
    pub(crate) fn compile(
        &self,
        format: Format,
        arch: Arch,
        cache: Option<&Cache>,
    ) -> Result<Image> {
        let cache = Cache::or_global(self.cache.as_ref().or(cache))?;
        with_compiler_for(arch, || Job::new(self, format, arch)?.run(cache))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("file_name", &self.file_name)
            .field("names", &self.names.keys())
            .field("flags", &self.flags)
            .finish_non_exhaustive()
    }
}
