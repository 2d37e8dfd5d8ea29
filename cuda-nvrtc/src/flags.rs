//! A command line for NVRTC or nvJitLink, and what it means to us. Typed options become flags at
//! once, so that they and raw flags are treated alike.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::{Error, ErrorKind, Format, Result};

/// The spellings of a flag.
pub(crate) type Spellings = &'static [&'static str];

pub(crate) const INCLUDE_FOLDER: Spellings = &["--include-path", "-I"];
pub(crate) const PRE_INCLUDE: Spellings = &["--pre-include", "-include"];
pub(crate) const DEFINE: Spellings = &["--define-macro", "-D"];
pub(crate) const PCH: Spellings = &["--pch", "-pch"];
pub(crate) const REPORTS: Spellings = &["--optimization-info", "-opt-info"];
pub(crate) const NO_CACHE: Spellings = &["--no-cache", "-no-cache"];
/// What a link settles for all its LTO-IR, as the compiler and the linker spell it.
pub(crate) const SETTLED_BY_LINK: [(Spellings, Spellings); 3] = [
    (&["--ftz", "-ftz"], &["-ftz"]),
    (&["--prec-div", "-prec-div"], &["-prec-div"]),
    (&["--fmad", "-fmad"], &["-fma"]),
];
/// These put the working directory into the image.
pub(crate) const DEBUG: Spellings = &["--device-debug", "-G", "--generate-line-info", "-lineinfo"];

const ARCH: Spellings = &["--gpu-architecture", "-arch"];
const PTXAS: Spellings = &["--ptxas-options", "-Xptxas"];
pub(crate) const ASSEMBLER: Spellings = &[
    "--ptxas-options",
    "-Xptxas",
    "--maxrregcount",
    "-maxrregcount",
    "--device-stack-protector",
    "-device-stack-protector",
];
/// These read or write files that the cache knows nothing of.
const UNCACHED: Spellings = &[
    "--time",
    "-time",
    "--fdevice-time-trace",
    "-fdevice-time-trace",
    "--create-pch",
    "-create-pch",
    "--use-pch",
    "-use-pch",
];

/// These do nothing without one of `WITH_PCH`.
const ABOUT_PCH: Spellings =
    &["--pch-dir", "-pch-dir", "--instantiate-templates-in-pch", "-instantiate-templates-in-pch"];
const WITH_PCH: Spellings =
    &["--pch", "-pch", "--create-pch", "-create-pch", "--use-pch", "-use-pch"];

/// Flags that a tool would take and then ignore, unless it makes one of these formats.
const ONLY_FOR: [(Spellings, &[Format]); 3] = [
    (ASSEMBLER, &[Format::Cubin]),
    (&["--gen-opt-lto", "-gen-opt-lto"], &[Format::LtoIr]),
    (&["--extensible-whole-program", "-ewp"], &[Format::Cubin, Format::Ptx]),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Flags(Vec<OsString>);

impl Flags {
    pub(crate) fn add(&mut self, flag: impl Into<OsString>) {
        self.0.push(flag.into());
    }

    /// Adds it in place of any of the same name, since NVRTC 12 refuses a repeated one.
    pub(crate) fn set(&mut self, flag: impl Into<OsString>) {
        let flag = flag.into();
        let name = |flag: &OsString| flag.as_bytes().split(|&b| b == b'=').next().map(Vec::from);
        self.0.retain(|earlier| name(earlier) != name(&flag));
        self.0.push(flag);
    }

    pub(crate) fn add_path(&mut self, flag: &str, path: &Path) {
        self.add(OsString::from_iter([flag.as_ref(), path.as_os_str()]));
    }

    pub(crate) fn set_path(&mut self, flag: &str, path: &Path) {
        self.set(OsString::from_iter([flag.as_ref(), path.as_os_str()]));
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.iter().map(|flag| flag.as_bytes())
    }

    /// The value of each use of a flag, whether it is joined to it or the next argument.
    pub(crate) fn values(&self, flag: Spellings) -> impl Iterator<Item = &[u8]> {
        let next = self.iter().skip(1).chain([&[][..]]);
        let value =
            move |(this, next)| Some(joined_value(this, flag)?.unwrap_or(next).trim_ascii());
        self.iter().zip(next).filter_map(value)
    }

    /// The first use of a flag, as it is spelled.
    pub(crate) fn find(&self, flag: Spellings) -> Option<String> {
        let found = self.iter().find(|this| joined_value(this, flag).is_some())?;
        Some(String::from_utf8_lossy(found).into())
    }

    pub(crate) fn has(&self, flag: Spellings) -> bool {
        self.values(flag).next().is_some()
    }

    /// The last value of a flag that is on or off.
    pub(crate) fn switch(&self, flag: Spellings) -> Option<bool> {
        self.values(flag).last().map(|value| matches!(value, b"true" | b"1"))
    }

    pub(crate) fn can_be_cached(&self) -> bool {
        !self.has(UNCACHED) && self.for_ptxas(&["-options-file", "-optf"]).is_none()
    }

    /// The first argument for the assembler that has one of `parts`.
    fn for_ptxas(&self, parts: &[&str]) -> Option<String> {
        let mut arguments =
            self.values(PTXAS).map(|each| String::from_utf8_lossy(each).into_owned());
        arguments.find(|argument| parts.iter().any(|part| argument.contains(part)))
    }

    /// Refuses what would have no effect on a `format`, or would override the architecture.
    pub(crate) fn check(&self, format: Format) -> Result<()> {
        if let Some(flag) = self.find(ARCH).or_else(|| self.for_ptxas(&["-arch", "-gpu-name"])) {
            return Err(refusal(&flag, "would override the architecture that is asked for"));
        }
        if let Some(flag) = self.find(ABOUT_PCH).filter(|_| !self.has(WITH_PCH)) {
            return Err(refusal(&flag, "has no effect, since no precompiled header is asked for"));
        }
        let mut useless = ONLY_FOR.iter().filter(|(_, formats)| !formats.contains(&format));
        match useless.find_map(|(flag, formats)| Some((self.find(flag)?, formats[0]))) {
            Some((flag, other)) => {
                Err(refusal(&flag, &format!("has no effect on {format} output, only on {other}")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn forget_assembler(&mut self) {
        let mut is_its_value = false;
        self.0.retain(|flag| {
            let is_kept = !is_its_value && joined_value(flag.as_bytes(), ASSEMBLER).is_none();
            // Only the linker's stack protector has no value.
            is_its_value = !is_its_value
                && joined_value(flag.as_bytes(), ASSEMBLER) == Some(None)
                && flag != "-device-stack-protector";
            is_kept
        });
    }
}

pub(crate) fn refusal(flag: &str, why: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("the option `{flag}` {why}"))
}

/// None if `argument` is another flag, and `Some(None)` if it has no value joined to it.
fn joined_value(argument: &[u8], flag: Spellings) -> Option<Option<&[u8]>> {
    flag.iter().find_map(|name| match argument.trim_ascii().strip_prefix(name.as_bytes())? {
        [] => Some(None),
        [b'=', value @ ..] => Some(Some(value)),
        value => (name.len() == "-I".len()).then_some(Some(value)),
    })
}
