//! The builder that describes what a build script compiles.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use cuda_nvrtc::ext::Inputs;
use cuda_nvrtc::{Arch, ImageSet, Installation, Program, Result};

use crate::bindings::{self, NameOverride, Overrides, ParameterOverride, invalid};
use crate::cargo::{self, Package};
use crate::committed::Committed;
use crate::compile;

/// Set to a package's name, this makes that package's build write its committed images.
const UPDATE_VARIABLE: &str = "CUDA_CORE_UPDATE_IMAGES";
/// The variables with which a user chooses a compiler or changes its output.
const COMPILER_VARIABLES: [&str; 4] =
    ["CUDA_CORE_NVRTC", "CUDA_PATH", "CUDA_HOME", "NVRTC_APPEND_FLAGS"];

/// The programs that a build script compiles, and the architectures to compile them for.
#[derive(Clone, Debug)]
#[must_use = "nothing is compiled until you call `run`"]
pub struct Build {
    archs: Vec<String>,
    programs: Vec<(String, Program)>,
    committed_folder: Option<PathBuf>,
    overrides: Overrides,
}

impl Build {
    /// Creates a build for `archs`, which are written as `sm_80`, `8.0` or `sm_90a`.
    ///
    /// Each program gets machine code for all of them. It also gets PTX for the oldest and the
    /// newest, which serves later devices and the simulator.
    pub fn new(archs: impl IntoIterator<Item = impl Display>) -> Self {
        Self {
            archs: archs.into_iter().map(|arch| arch.to_string()).collect(),
            programs: Vec::new(),
            committed_folder: None,
            overrides: Overrides::default(),
        }
    }

    /// Adds a program, which `cuda_core::include_kernels!(mod name)` includes. Each kernel and
    /// global that the program [names](Program::kernel) gets typed Rust code.
    pub fn program(mut self, name: impl Into<String>, program: Program) -> Self {
        self.programs.push((name.into(), program));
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

    /// Sets the Rust name of a kernel, a global or a struct. By default, `ops::sum<float, 4>`
    /// becomes `ops_sum_float_4`.
    pub fn rust_name(mut self, cpp_name: impl Into<String>, rust_name: impl Into<String>) -> Self {
        self.overrides.names.push(NameOverride {
            cpp_name: cpp_name.into(),
            rust_name: rust_name.into(),
            is_used: false,
        });
        self
    }

    /// Sets the Rust type of a kernel's parameter, where the first has the `index` 0. Use it for a
    /// `void*`, a texture or a struct of your own, as in `*mut f32`, `cuda_core::Texture` or
    /// `crate::Camera`. The type is checked when the kernels are loaded.
    pub fn parameter_type(
        mut self,
        kernel: impl Into<String>,
        index: usize,
        rust_type: impl Into<String>,
    ) -> Self {
        self.overrides.parameters.push(ParameterOverride {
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
    /// On docs.rs, which has no NVRTC, a program without committed images gets Rust code that has
    /// the same names but cannot be loaded.
    ///
    /// # Errors
    ///
    /// - Those of [`Program::to_cubin`]. If NVRTC is missing, the message says what to install.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this is not a build script, if
    ///   there is no architecture, or if a name or an architecture is invalid. The same if two
    ///   things would get one Rust name, if a kernel's types depend on the architecture, or if a
    ///   name or a type was set for something that does not exist.
    /// - [`Io`](crate::ErrorKind::Io) if a file cannot be written.
    pub fn run(self) -> Result<()> {
        let package = Package::from_environment()?;
        let archs = self.parsed_archs()?;
        self.check_names()?;
        let is_update = self.committed_folder.is_some()
            && cargo::watched_variable(UPDATE_VARIABLE).is_some_and(|name| name == package.name);

        let mut images = BTreeMap::new();
        let mut missing = Vec::new();
        for (name, program) in &self.programs {
            let committed = self
                .committed_folder
                .as_ref()
                .map(|folder| Committed::new(&package, folder, name, Inputs(program), &archs));
            let committed = committed.transpose()?;
            committed.iter().for_each(Committed::watch);
            match committed.as_ref().filter(|_| !is_update).map(Committed::load) {
                Some(Ok(set)) => {
                    package.watch_program(Inputs(program), &[]);
                    images.insert(name, set);
                    continue;
                }
                Some(Err(error)) => cargo::warn(&format!(
                    "{error}. To write the images, build with {UPDATE_VARIABLE}={}.",
                    package.name
                )),
                None => {}
            }
            missing.push((name, program, committed));
        }

        let programs = Vec::from_iter(missing.iter().map(|(_, program, _)| *program));
        let compiled = compile_and_watch(&package, &programs, &archs)?;
        for ((name, _, committed), set) in missing.into_iter().zip(compiled) {
            if let Some(committed) = committed.filter(|_| is_update) {
                committed.update(&set)?;
            }
            images.insert(name, set);
        }
        self.write_modules(&package, &images)
    }

    /// Writes each program's images and its Rust code. A program without images gets placeholders.
    fn write_modules(&self, package: &Package, images: &BTreeMap<&String, ImageSet>) -> Result<()> {
        let mut overrides = self.overrides.clone();
        for (name, program) in &self.programs {
            let images = images.get(name);
            if let Some(images) = images {
                cargo::write(&package.output(&format!("{name}.images")), images.as_bytes())?;
            }
            let code = bindings::module(name, Inputs(program), images, &mut overrides)
                .map_err(|error| error.context(format!("writing the Rust code for `{name}`")))?;
            cargo::write(&package.output(&format!("{name}.rs")), code.as_bytes())?;
        }
        // Without images, not every struct and parameter is known.
        if images.len() == self.programs.len() { overrides.check_all_are_used() } else { Ok(()) }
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
        for (index, (name, _)) in self.programs.iter().enumerate() {
            if !bindings::is_identifier(name) {
                return Err(invalid(format!("`{name}` cannot be the name of a Rust module")));
            }
            if self.programs[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(invalid(format!("two programs have the name `{name}`")));
            }
        }
        Ok(())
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
    cargo::watch(nvrtc.path());
    for program in programs {
        package.watch_program(Inputs(program), &nvrtc.include_folders());
    }
    compile::all(programs, archs)
}
