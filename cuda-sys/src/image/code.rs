//! [`Image`], which is the code of one program for one target.

use std::collections::HashMap;
use std::fmt;

use super::elf::Elf;
use super::format::Format;
use super::names::{Layout, Name};
use super::parameters;
use crate::diagnostic::{self, Diagnostic};
use crate::error::{Error, ErrorKind, Result};

/// Compiled device code, together with the C++ names and types of its kernels and globals, and the
/// compiler's warnings.
#[derive(Clone)]
pub struct Image {
    /// The code followed by a NUL, which the driver needs to find the end of PTX.
    bytes: Vec<u8>,
    format: Format,
    pub(crate) names: Vec<Name>,
    pub(crate) layouts: Vec<Layout>,
    pub(crate) log: String,
}

impl Image {
    /// Creates an image from PTX text.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidImage`] if `ptx` is not text with a `.version` directive.
    pub fn from_ptx(ptx: &str) -> Result<Self> {
        let ptx = ptx.trim_start_matches('\u{feff}');
        // The driver recognises a format by its first bytes, and trusts the sizes inside a binary.
        // This function is safe, so it must not let a binary pass as PTX.
        let is_text = !ptx.bytes().any(|b| b.is_ascii_control() && !b.is_ascii_whitespace());
        if !is_text || ptx_version(ptx).is_none() {
            let message = "not PTX: it must be text that starts with a `.version` directive";
            return Err(Error::new(ErrorKind::InvalidImage, message));
        }
        Ok(Self::new(ptx.into(), Format::Ptx))
    }

    /// Creates an image from bytes in one of NVIDIA's formats.
    ///
    /// # Safety
    ///
    /// A binary must be well formed.
    pub(super) unsafe fn from_code(bytes: Vec<u8>) -> Result<Self> {
        match Format::of_binary(&bytes) {
            Some(format) if format.is_truncated(&bytes) => {
                let message = format!("the {format} is truncated after {} bytes", bytes.len());
                Err(Error::new(ErrorKind::InvalidImage, message))
            }
            Some(format) => Ok(Self::new(bytes, format)),
            None => {
                let text = String::from_utf8_lossy(&bytes);
                Self::from_ptx(text.trim_end_matches('\0')).map_err(|_| {
                    let message = "not PTX, a cubin, LTO-IR, a fatbin, an object or a library";
                    Error::new(ErrorKind::InvalidImage, message)
                })
            }
        }
    }

    fn new(mut bytes: Vec<u8>, format: Format) -> Self {
        bytes.push(0);
        Self { bytes, format, names: Vec::new(), layouts: Vec::new(), log: String::new() }
    }

    /// Adds `name` as a C++ name by which the kernel or global `symbol` can be looked up.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>, symbol: impl Into<String>) -> Self {
        self.names.push(Name { name: name.into(), symbol: symbol.into(), types: None });
        self
    }

    /// Returns the C++ names that the image knows, each paired with its mangled symbol.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.names.iter().map(|known| (known.name.as_str(), known.symbol.as_str()))
    }

    /// Returns the C++ types of a kernel's parameters, or the single type of a global. Returns
    /// `None` unless `name` was given to the compiler and its types could be recovered.
    pub fn types(&self, name: &str) -> Option<Vec<&str>> {
        let types = Name::find(&self.names, name)?.types.as_ref()?;
        Some(types.iter().map(|cpp_type| cpp_type.name.as_str()).collect())
    }

    /// Returns what the compiler and the linker logged for this image, such as warnings.
    #[doc(alias = "nvrtcGetProgramLog", alias = "nvJitLinkGetInfoLog")]
    #[doc(alias = "nvrtcGetProgramLogSize", alias = "nvJitLinkGetInfoLogSize")]
    pub fn log(&self) -> &str {
        &self.log
    }

    /// Parses the [`log`](Self::log) into separate messages.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        diagnostic::parse(&self.log)
    }

    /// Returns the format of the code.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Returns the code as NVIDIA's tools would write it to a file. A NUL follows the slice in
    /// memory, so its address can be passed to the driver.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - 1]
    }

    /// Returns the text if the image is PTX.
    pub fn as_ptx(&self) -> Option<&str> {
        if self.format == Format::Ptx { str::from_utf8(self.as_bytes()).ok() } else { None }
    }

    /// Returns the version of the PTX language, such as `"9.0"`, if the image is PTX.
    pub fn ptx_version(&self) -> Option<&str> {
        ptx_version(self.as_ptx()?)
    }
}

/// Returns the word after the first `.version` that is not in a line comment.
fn ptx_version(ptx: &str) -> Option<&str> {
    let code = ptx.lines().map(|line| line.split("//").next().unwrap_or(line));
    code.flat_map(str::split_whitespace).skip_while(|word| *word != ".version").nth(1)
}

/// Returns the number of parameters of each kernel in `image`, by symbol. A kernel is omitted if
/// its count is uncertain. The result is empty for formats other than PTX and cubins.
pub fn parameter_counts(image: &Image) -> HashMap<String, usize> {
    match image.as_ptx() {
        Some(text) => parameters::count_in_ptx(text),
        None if image.format() == Format::Cubin => {
            parameters::count_in_cubin(Elf(image.as_bytes()))
        }
        None => HashMap::new(),
    }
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
    fn text_that_is_not_ptx_is_rejected() {
        for text in ["", "int x;", ".version", "\x7fELF .version 8.0", ".version 8.0\0 rest"] {
            let error = Image::from_ptx(text).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidImage, "{text}");
        }
    }
}
