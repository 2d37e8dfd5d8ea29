//! Compiled device code, as the compiler hands it to the driver.

use std::fmt;

use crate::{Error, ErrorKind, Result};

/// Device code that a module can be loaded from: PTX or a cubin.
#[derive(Clone)]
pub struct Image {
    /// The code and then a NUL, which is how the driver finds the end of PTX.
    bytes: Vec<u8>,
    is_ptx: bool,
    /// C++ names, each with its symbol.
    names: Vec<(String, String)>,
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
        Ok(Self::new(ptx.into(), true))
    }

    /// An image of machine code.
    ///
    /// # Safety
    ///
    /// `cubin` must be a whole, well-formed cubin: the driver is not told its length.
    pub unsafe fn from_cubin(cubin: Vec<u8>) -> Self {
        Self::new(cubin, false)
    }

    fn new(mut bytes: Vec<u8>, is_ptx: bool) -> Self {
        bytes.push(0);
        Self { bytes, is_ptx, names: Vec::new() }
    }

    /// Lets the kernel or global `symbol` be looked up by its C++ `name`.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>, symbol: impl Into<String>) -> Self {
        self.names.push((name.into(), symbol.into()));
        self
    }

    /// The C++ names that the image knows, each with its symbol.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.names.iter().map(|(name, symbol)| (name.as_str(), symbol.as_str()))
    }

    /// The code. In memory a NUL follows it, so its address can be given to the driver.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - 1]
    }

    /// The text, if this is PTX.
    pub fn as_ptx(&self) -> Option<&str> {
        self.is_ptx.then(|| str::from_utf8(self.as_bytes()).ok())?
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
        let format = if self.is_ptx { "PTX" } else { "cubin" };
        write!(f, "Image({format}, {} bytes)", self.as_bytes().len())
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
