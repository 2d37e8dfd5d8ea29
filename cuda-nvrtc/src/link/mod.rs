//! Linking, with or without link-time optimisation.

mod options;
mod session;
mod symbols;
mod worker;

use cuda_sys::ext::{self, Elf};
pub use options::LinkOption;

use crate::cache::{Key, Made, digest};
use crate::flags::{ASSEMBLER, Flags, SETTLED_BY_LINK, Spellings, refusal};
use crate::includes::Dependencies;
use crate::targets::{check_supported, with_compiler_for};
use crate::{Arch, Cache, Error, ErrorKind, Format, Image, Program, Result, foreign};

const LTO: Spellings = &["-lto"];
const ONLY_WITH_LTO: Spellings =
    &["-ftz", "-prec-div", "-prec-sqrt", "-fma", "-jump-table-density", "-split-compile-extended"];

/// Makes one image of programs and images. It needs nvJitLink, from NVRTC's installation.
///
/// Programs and LTO-IR are optimised as a whole, so a function of one is inlined into a kernel of
/// another. The result keeps the names, types and warnings of its inputs. Linking blocks,
/// and the links of a process take turns.
///
/// ```
/// use cuda_nvrtc::{Arch, Linker, Program};
///
/// let library = "__device__ float f(float); __global__ void map(float* p) { *p = f(*p); }";
/// let image = Linker::new()
///     .program(Program::new(library).kernel("map"))
///     .program(Program::new("__device__ float f(float x) { return x * x; }"))
///     .to_ptx(Arch::new(8, 0))?;
/// assert!(image.as_ptx().is_some_and(|ptx| ptx.contains("mul.f32") && !ptx.contains("call")));
/// # Ok::<(), cuda_nvrtc::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[doc(alias = "nvJitLinkCreate", alias = "nvJitLinkDestroy")]
pub struct Linker {
    parts: Vec<Part>,
    pub(crate) flags: Flags,
    cache: Option<Cache>,
}

#[derive(Clone, Debug)]
enum Part {
    Program(Program),
    Image(Image),
}

#[derive(Clone)]
struct Input {
    /// What diagnostics call it.
    name: String,
    image: Image,
}

impl Linker {
    /// A linker with no inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a program, which is compiled to LTO-IR for the architecture of the link.
    #[must_use]
    pub fn program(mut self, program: Program) -> Self {
        self.parts.push(Part::Program(program));
        self
    }

    /// Adds an image of any [`Format`]. PTX and cubins must have been compiled as
    /// [relocatable](crate::CompileOption::Relocatable). A library comes after its users.
    #[must_use]
    #[doc(alias = "nvJitLinkAddData", alias = "nvJitLinkAddFile")]
    pub fn image(mut self, image: Image) -> Self {
        self.parts.push(Part::Image(image));
        self
    }

    /// Sets an option. One that has a single value replaces its earlier value.
    #[must_use]
    pub fn option(mut self, option: LinkOption) -> Self {
        option.apply(&mut self.flags);
        self
    }

    /// Passes one argument to nvJitLink as it stands, as in `-verbose`.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.add(flag.into());
        self
    }

    /// Uses `cache` in place of [the process's](Cache::global), also for programs that have none.
    #[must_use]
    pub fn cache(mut self, cache: &Cache) -> Self {
        self.cache = Some(cache.clone());
        self
    }

    /// Links to machine code for `arch`. Blocks until the linker or the cache has given the image.
    ///
    /// # Errors
    ///
    /// As [`Program::to_cubin`]. A symbol that is not defined, or is defined twice, is an
    /// [`ErrorKind::Compile`] that names it. [`ErrorKind::CompilerNotFound`] is also for nvJitLink,
    /// and [`ErrorKind::InvalidArgument`] also for no inputs, a cubin that does not suit `arch`, or
    /// programs that differ in what a link sets once. [`ErrorKind::Io`] if no thread can be started
    /// to link on.
    #[doc(alias = "nvJitLinkComplete", alias = "nvJitLinkGetLinkedCubin")]
    #[doc(alias = "nvJitLinkGetLinkedCubinSize")]
    pub fn to_cubin(&self, arch: Arch) -> Result<Image> {
        with_compiler_for(arch, || self.link(Format::Cubin, arch))
    }

    /// Links to PTX, which takes link-time optimisation of every input. Blocks until the linker or
    /// the cache has given the image.
    ///
    /// # Errors
    ///
    /// As [`to_cubin`](Self::to_cubin), and [`ErrorKind::InvalidArgument`] if an input is PTX or a
    /// cubin.
    #[doc(alias = "nvJitLinkGetLinkedPtx", alias = "nvJitLinkGetLinkedPtxSize")]
    pub fn to_ptx(&self, arch: Arch) -> Result<Image> {
        with_compiler_for(arch, || self.link(Format::Ptx, arch))
    }

    fn link(&self, format: Format, arch: Arch) -> Result<Image> {
        let (cache, linker) = (Cache::or_global(self.cache.as_ref())?, ext::linker()?);
        let inputs = self.inputs(arch, cache)?;
        let flags = self.flags_for(&inputs, format, arch)?;
        let mut key = Key::new("link", linker);
        key.list(flags.iter(), |key, flag| key.bytes(flag));
        key.list(inputs.iter(), |key, input| {
            key.bytes(&input.name);
            key.digest(digest(input.image.as_bytes()));
        });
        let image = cache.get(flags.can_be_cached().then_some(key), || Made {
            image: check_supported(arch).and_then(|()| self.run(&inputs, format, arch)),
            dependencies: linker.is_unchanged().then(Dependencies::default),
        })?;

        let names = inputs.iter().flat_map(|input| ext::names(&input.image)).cloned().collect();
        let logs = inputs.iter().map(|input| input.image.log()).chain([image.log()]);
        let log = Vec::from_iter(logs.filter(|log| !log.is_empty())).join("\n");
        Ok(ext::annotated(image, names, log))
    }

    fn inputs(&self, arch: Arch, cache: &Cache) -> Result<Vec<Input>> {
        let input = |(part, number): (&Part, usize)| {
            let (image, what) = match part {
                Part::Image(image) => (image.clone(), image.format().to_string()),
                Part::Program(program) => {
                    let name = program.file_name.display().to_string();
                    (program.compile(Format::LtoIr, arch, Some(cache))?, name)
                }
            };
            Ok(Input { name: format!("input {number} ({what})"), image })
        };
        self.parts.iter().zip(1..).map(input).collect()
    }

    fn flags_for(&self, inputs: &[Input], format: Format, arch: Arch) -> Result<Flags> {
        let invalid = |message: String| Err(Error::new(ErrorKind::InvalidArgument, message));
        let find = |formats: &[Format]| inputs.iter().find(|i| formats.contains(&i.image.format()));
        self.flags.check(format)?;
        let mut flags = self.flags.clone();
        flags.add(format!("-arch={arch}"));
        if inputs.is_empty() {
            return invalid("there is nothing to link".into());
        }
        for Input { name, image } in inputs.iter().filter(|i| i.image.format() == Format::Cubin) {
            let fits = |own: &Arch| own.major() == arch.major() && own.minor() <= arch.minor();
            if let Some(own) = Elf(image.as_bytes()).arch().filter(|own| !fits(own)) {
                return invalid(format!("{name} is for {own}, and cannot be linked for {arch}"));
            }
        }
        if format == Format::Ptx {
            if let Some(Input { name, .. }) = find(&[Format::Ptx, Format::Cubin]) {
                return invalid(format!("only LTO-IR can be linked to PTX, which {name} is not"));
            }
            flags.set("-ptx");
        }
        if format == Format::Ptx || find(&[Format::LtoIr]).is_some() {
            flags.set("-lto");
        }
        self.adopt_settings(&mut flags)?;
        let is_assembled = inputs.iter().all(|input| input.image.format() == Format::Cubin);
        if let Some(flag) = flags.find(ASSEMBLER).filter(|_| is_assembled) {
            return Err(refusal(&flag, "has no effect, since every input is a cubin"));
        }
        match flags.find(ONLY_WITH_LTO).filter(|_| !flags.has(LTO)) {
            Some(flag) => Err(refusal(&flag, "has no effect, since no input is LTO-IR")),
            None => Ok(flags),
        }
    }

    /// nvJitLink would ignore what the programs were compiled with.
    fn adopt_settings(&self, flags: &mut Flags) -> Result<()> {
        for (in_program, in_link) in SETTLED_BY_LINK {
            let asked = Vec::from_iter(self.parts.iter().filter_map(|part| match part {
                Part::Program(program) => Some(program.flags.switch(in_program)),
                Part::Image(image) => (image.format() == Format::LtoIr).then_some(None),
            }));
            let own = flags.switch(in_link);
            let Some(value) = own.or_else(|| asked.iter().find_map(|&value| value)) else {
                continue;
            };
            if asked.iter().any(|each| each.or(own) != Some(value)) {
                let why =
                    "holds for a whole link, so the linker or all its programs must set it alike";
                return Err(refusal(in_program[0], why));
            }
            flags.set(format!("{}={}", in_link[0], u8::from(value)));
        }
        Ok(())
    }

    fn run(&self, inputs: &[Input], format: Format, arch: Arch) -> Result<Image> {
        let failure =
            |error: Error, log: &str| error.context_with_log("linking", &symbols::explained(log));
        let repeated = symbols::repeated(inputs);
        if !repeated.is_empty() {
            return Err(failure(
                Error::new(ErrorKind::Compile, "a symbol is defined twice"),
                &repeated,
            ));
        }
        let (image, log) = session::run(inputs, self.flags_for(inputs, format, arch)?, format);
        let image = image.map_err(|error| {
            let notes = if log.contains(session::BAD_INPUT) {
                format!(
                    "note: an input must be relocatable code for {arch}, define nothing twice, \
                     and match the others' declarations"
                )
            } else if error.call() == Some("nvJitLinkComplete") && !log.contains('\'') {
                symbols::undefined(inputs)
            } else {
                String::new()
            };
            failure(error, &format!("{log}\n{notes}"))
        })?;
        foreign::check_options_were_taken(&log)?;
        // Only the assembler knows whether the driver provides what PTX still lacks.
        if format == Format::Ptx && symbols::needs_more(&image) {
            self.run(inputs, Format::Cubin, arch)?;
        }
        Ok(ext::annotated(image, Vec::new(), log))
    }
}
