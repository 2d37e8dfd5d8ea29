//! Compiled device code, as the compiler hands it to the linker and the driver.

pub(crate) mod elf;
mod format;
pub(crate) mod names;
pub(crate) mod parameters;
pub(crate) mod ptx;

use std::path::Path;
use std::{fmt, fs};

pub use format::Format;
use names::Name;

use crate::{Diagnostic, Error, ErrorKind, Result, diagnostic};

/// Device code, with the C++ names and types that it was compiled with, and the compiler's
/// warnings.
#[derive(Clone)]
pub struct Image {
    /// The code and then a NUL, which is how the driver finds the end of PTX.
    bytes: Vec<u8>,
    format: Format,
    pub(crate) names: Vec<Name>,
    pub(crate) log: String,
}

impl Image {
    /// An image of PTX text.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidImage`] if `ptx` is not text with a `.version` directive.
    pub fn from_ptx(ptx: &str) -> Result<Self> {
        let ptx = ptx.trim_start_matches('\u{feff}');
        // The driver tells formats apart by their first bytes, and trusts the sizes in a binary.
        let is_text = !ptx.bytes().any(|b| b.is_ascii_control() && !b.is_ascii_whitespace());
        if !is_text || ptx_version(ptx).is_none() {
            let message = "not PTX: it must be text that starts with a `.version` directive";
            return Err(Error::new(ErrorKind::InvalidImage, message));
        }
        Ok(Self::new(ptx.into(), Format::Ptx))
    }

    /// An image of any [`Format`], which its first bytes tell.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidImage`] if it has none of them, or is shorter than its header says.
    ///
    /// # Safety
    ///
    /// A binary must be well formed: the driver and the linker trust the offsets inside it.
    pub unsafe fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        let invalid = |message: String| Error::new(ErrorKind::InvalidImage, message);
        match Format::of_binary(&bytes) {
            Some((format, true)) => Ok(Self::new(bytes, format)),
            Some((format, false)) => {
                Err(invalid(format!("the {format} is cut short, at {} bytes", bytes.len())))
            }
            None => Self::from_ptx(String::from_utf8_lossy(&bytes).trim_end_matches('\0')).map_err(
                |_| invalid("not PTX, a cubin, LTO-IR, a fatbin, an object or a library".into()),
            ),
        }
    }

    /// As [`from_bytes`](Self::from_bytes), with the contents of a file. Blocks while that is read.
    ///
    /// # Errors
    ///
    /// As `from_bytes`, and [`ErrorKind::Io`] if the file cannot be read.
    ///
    /// # Safety
    ///
    /// As `from_bytes`.
    pub unsafe fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let bytes = fs::read(&path).map_err(Error::from);
        // SAFETY: the caller vouches for the contents.
        let image = bytes.and_then(|bytes| unsafe { Self::from_bytes(bytes) });
        image.map_err(|error| error.context(format!("reading {}", path.as_ref().display())))
    }

    fn new(mut bytes: Vec<u8>, format: Format) -> Self {
        bytes.push(0);
        Self { bytes, format, names: Vec::new(), log: String::new() }
    }

    /// Lets the kernel or global `symbol` be looked up by its C++ `name`.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>, symbol: impl Into<String>) -> Self {
        self.names.push(Name { name: name.into(), symbol: symbol.into(), types: None });
        self
    }

    /// The C++ names that the image knows, each with its symbol.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.names.iter().map(|known| (known.name.as_str(), known.symbol.as_str()))
    }

    /// The C++ types of a kernel's parameters, or the one of a global, if it was named when it was
    /// compiled.
    pub fn types(&self, name: &str) -> Option<Vec<&str>> {
        let types = Name::find(&self.names, name)?.types.as_ref()?;
        Some(types.iter().map(|each| each.name.as_str()).collect())
    }

    /// What the compiler and the linker printed while they made it, such as warnings.
    #[doc(alias = "nvrtcGetProgramLog", alias = "nvJitLinkGetInfoLog")]
    #[doc(alias = "nvrtcGetProgramLogSize", alias = "nvJitLinkGetInfoLogSize")]
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The [`log`](Self::log) as data.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        diagnostic::parse(&self.log)
    }

    /// What kind of code it is.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The code, as NVIDIA's tools would write it to a file. In memory a NUL follows it, so its
    /// address can be given to the driver.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - 1]
    }

    /// The text, if this is PTX.
    pub fn as_ptx(&self) -> Option<&str> {
        (self.format == Format::Ptx).then(|| str::from_utf8(self.as_bytes()).ok())?
    }

    /// The version of the PTX language, such as `"9.0"`, if this is PTX.
    pub fn ptx_version(&self) -> Option<&str> {
        ptx_version(self.as_ptx()?)
    }
}

fn ptx_version(ptx: &str) -> Option<&str> {
    let code = ptx.lines().map(|line| line.split("//").next().unwrap_or(line));
    code.flat_map(str::split_whitespace).skip_while(|word| *word != ".version").nth(1)
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}, {} bytes)", self.format, self.as_bytes().len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_may_start_with_a_bom_and_comments() {
        let image = Image::from_ptx("\u{feff}// .version 1.0\r\n.version 8.4\r\n").unwrap();
        assert_eq!(image.ptx_version(), Some("8.4"));
        assert!(image.as_bytes().starts_with(b"//"));
    }

    #[test]
    fn what_is_not_ptx_is_refused() {
        for text in ["", "int x;", ".version", "\x7fELF .version 8.0", ".version 8.0\0 rest"] {
            assert_eq!(
                Image::from_ptx(text).unwrap_err().kind(),
                ErrorKind::InvalidImage,
                "{text}"
            );
        }
    }
}
