//! The builder that describes what a build script compiles.

use std::fmt::Display;
use std::path::PathBuf;

use cuda_nvrtc::ext::Inputs;
use cuda_nvrtc::{Arch, ImageSet, Installation, Program, Result};

use crate::bindings::{self, NameOverride, Overrides, ParameterOverride, invalid};
use crate::cargo::{self, Package};
use crate::committed::Committed;
use crate::compile;

/// The packages whose builds are to write their committed images.
const UPDATE_VARIABLE: &str = "CUDA_CORE_UPDATE_IMAGES";
/// The packages whose builds are to compile, even though they have committed images.
const IGNORE_VARIABLE: &str = "CUDA_CORE_IGNORE_IMAGES";
/// The variables with which a user chooses a compiler or changes its output.
const COMPILER_VARIABLES: [&str; 4] =
    ["CUDA_CORE_NVRTC", "CUDA_PATH", "CUDA_HOME", "NVRTC_APPEND_FLAGS"];

/// The programs that a build script compiles, and the architectures to compile them for.
#[derive(Clone, Debug)]
#[must_use = "nothing is compiled until you call `run`"]
pub struct Build {
    archs: Vec<String>,
    entries: Vec<Entry>,
    committed_folder: Option<PathBuf>,
}

impl Build {
    /// Creates a build for `archs`, which are written as `sm_80`, `8.0` or `sm_90a`.
    ///
    /// Each program gets machine code for all of them. It also gets PTX, which serves later
    /// devices, for the oldest and the newest that have no suffix.
    pub fn new(archs: impl IntoIterator<Item = impl Display>) -> Self {
        Self {
            archs: archs.into_iter().map(|arch| arch.to_string()).collect(),
            entries: Vec::new(),
            committed_folder: None,
        }
    }

    /// Adds a program, which `cuda_core::include_kernels!(mod name)` includes. Each kernel and
    /// global that the program [names](Program::kernel) gets typed Rust code.
    pub fn program(mut self, name: impl Into<String>, program: Program) -> Self {
        self.entries.push(Entry {
            name: name.into(),
            program,
            overrides: Overrides::default(),
            committed: None,
            images: None,
        });
        self
    }

    /// Uses the images in `folder` as long as they are up to date, so that the crate's users need
    /// no NVRTC. The folder is relative to the package.
    ///
    /// To write the images, build with the variable `CUDA_CORE_UPDATE_IMAGES` set to the package's
    /// name. No other build writes to the folder. If the images are missing or out of date, the
    /// build warns and compiles the programs.
    pub fn committed_images(mut self, folder: impl Into<PathBuf>) -> Self {
        self.committed_folder = Some(folder.into());
        self
    }

    /// Sets the Rust name of a kernel, a global, a struct or a `Struct::field` of the program that
    /// was added last. By default, `ops::sum<float, 4>` becomes `ops_sum_float_4`.
    ///
    /// # Panics
    ///
    /// If no program has been added.
    pub fn rust_name(mut self, cpp_name: impl Into<String>, rust_name: impl Into<String>) -> Self {
        self.last_overrides().names.push(NameOverride {
            cpp_name: cpp_name.into(),
            rust_name: rust_name.into(),
            is_used: false,
        });
        self
    }

    /// Sets the Rust type of a kernel's parameter, in the program that was added last. The first
    /// parameter has the `index` 0.
    ///
    /// Use it for a `void*`, a texture or a struct from another module, as in `*mut f32`,
    /// `cuda_core::Texture` or `crate::Camera`. The type is checked when the kernels are loaded.
    ///
    /// # Panics
    ///
    /// If no program has been added.
    pub fn parameter_type(
        mut self,
        kernel: impl Into<String>,
        index: usize,
        rust_type: impl Into<String>,
    ) -> Self {
        self.last_overrides().parameters.push(ParameterOverride {
            kernel: kernel.into(),
            index,
            rust_type: rust_type.into(),
            is_used: false,
        });
        self
    }

    /// Compiles the programs in parallel and through the [cache](crate::Cache), writes their Rust
    /// code, and tells cargo which files they depend on. Blocks until all of that is done.
    ///
    /// If your script reads a file itself, such as for [`Program::new`], use `include_str!` or tell
    /// cargo about that file too.
    ///
    /// On docs.rs, which has no NVRTC, a program without committed images gets placeholders that
    /// cannot be loaded.
    ///
    /// # Errors
    ///
    /// - Those of [`Program::to_cubin`]. If NVRTC is missing, the message says what to install.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this is not a build script, if
    ///   there is no architecture, or if a name or an architecture is invalid. The same if two
    ///   things would get one Rust name, if a kernel's types depend on the architecture, or if a
    ///   name or a type was set for something that does not exist.
    /// - [`Io`](crate::ErrorKind::Io) if a file cannot be written.
    pub fn run(mut self) -> Result<()> {
        let package = Package::from_environment()?;
        let archs = self.parsed_archs()?;
        self.check_names()?;
        let is_set = |variable| {
            self.committed_folder.is_some()
                && cargo::watched_variable(variable)
                    .is_some_and(|names| names.split(',').any(|name| name.trim() == package.name))
        };
        let (must_update, must_ignore) = (is_set(UPDATE_VARIABLE), is_set(IGNORE_VARIABLE));

        for entry in &mut self.entries {
            // The file's name is in the image if a kernel has an `assert`.
            if let Some(relative) = package.relative(Inputs(&entry.program).file_name()) {
                entry.program = entry.program.clone().file_name(relative);
            }
            if let Some(folder) = &self.committed_folder {
                let program = Inputs(&entry.program);
                entry.committed =
                    Some(Committed::new(&package, folder, &entry.name, program, &archs)?);
            }
            if !must_update && !must_ignore {
                entry.load_committed(&package);
            }
        }
        let mut missing = Vec::from_iter(self.entries.iter_mut().filter(|it| it.images.is_none()));
        let programs = Vec::from_iter(missing.iter().map(|entry| &entry.program));
        let compiled = compile_and_watch(&package, &programs, &archs)?;
        for (entry, images) in missing.iter_mut().zip(compiled) {
            if let Some(committed) = entry.committed.as_ref().filter(|_| must_update) {
                committed.update(&images)?;
            }
            entry.images = Some(images);
        }
        self.entries.into_iter().try_for_each(|entry| entry.write_module(&package))
    }

    fn last_overrides(&mut self) -> &mut Overrides {
        &mut self.entries.last_mut().expect("add a program before its names and types").overrides
    }

    fn parsed_archs(&self) -> Result<Vec<Arch>> {
        let mut archs =
            self.archs.iter().map(|arch| arch.parse()).collect::<Result<Vec<Arch>>>()?;
        if archs.is_empty() {
            return Err(invalid("name at least one architecture, such as `sm_80`".into()));
        }
        archs.sort();
        archs.dedup();
        Ok(archs)
    }

    fn check_names(&self) -> Result<()> {
        for (index, Entry { name, .. }) in self.entries.iter().enumerate() {
            if !bindings::is_identifier(name) {
                return Err(invalid(format!("`{name}` cannot be the name of a Rust module")));
            }
            if self.entries[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(invalid(format!("two programs have the name `{name}`")));
            }
        }
        Ok(())
    }
}

/// One program of a build.
#[derive(Clone, Debug)]
struct Entry {
    name: String,
    program: Program,
    overrides: Overrides,
    // These two are set while the build runs.
    committed: Option<Committed>,
    images: Option<ImageSet>,
}

impl Entry {
    /// Takes the committed images if there are any, or warns that they are out of date.
    fn load_committed(&mut self, package: &Package) {
        let Some(committed) = &self.committed else { return };
        match committed.load() {
            Ok(images) => {
                package.watch_program(Inputs(&self.program), &[]);
                self.images = Some(images);
            }
            Err(error) => cargo::warn(&format!(
                "{error}. To write the images, build with {UPDATE_VARIABLE}={}.",
                package.name
            )),
        }
    }

    /// Writes the images and their Rust code. Without images, that code has only placeholders.
    fn write_module(self, package: &Package) -> Result<()> {
        let Self { name, program, overrides, images, .. } = self;
        if let Some(images) = &images {
            cargo::write(&package.output(&format!("{name}.images")), images.as_bytes())?;
        }
        let code = bindings::module(&name, Inputs(&program), images.as_ref(), overrides)
            .map_err(|error| error.context(format!("writing the Rust code for `{name}`")))?;
        cargo::write(&package.output(&format!("{name}.rs")), code.as_bytes())
    }
}

/// Compiles `programs`, and tells cargo what they depend on. Returns no images on docs.rs, unless
/// it has an NVRTC.
fn compile_and_watch(
    package: &Package,
    programs: &[&Program],
    archs: &[Arch],
) -> Result<Vec<ImageSet>> {
    if programs.is_empty() {
        return Ok(Vec::new());
    }
    for name in COMPILER_VARIABLES {
        cargo::watched_variable(name);
    }
    let nvrtc = match Installation::get() {
        Ok(nvrtc) => nvrtc,
        Err(_) if cargo::watched_variable("DOCS_RS").is_some() => {
            programs.iter().for_each(|program| package.watch_program(Inputs(program), &[]));
            return Ok(Vec::new());
        }
        Err(error) => {
            return Err(error.context(format!("compiling the kernels of {}", package.name)));
        }
    };
    // This comes first, because cargo would show the long list of files before an error.
    let images = compile::all(programs, archs)?;
    cargo::watch(nvrtc.path());
    for program in programs {
        package.watch_program(Inputs(program), &nvrtc.include_folders());
    }
    Ok(images)
}
