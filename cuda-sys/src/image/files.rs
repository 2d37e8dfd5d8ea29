//! Saves an image, and reads one from bytes or from a file.

use std::fs;
use std::path::Path;

use super::code::Image;
use super::set::{self, ImageSet};
use crate::error::{Error, Result};

impl Image {
    /// Creates an image from the contents of a file that [`save`](Self::save) wrote, or from any of
    /// NVIDIA's [`Format`](crate::Format)s. The first bytes tell which it is.
    ///
    /// # Errors
    ///
    /// [`InvalidImage`](crate::ErrorKind::InvalidImage) if the format is unknown, or if the image
    /// is shorter than its header declares. A saved image also fails as in
    /// [`ImageSet::from_bytes`], and if the bytes hold a set of several images.
    ///
    /// # Safety
    ///
    /// A binary must be well formed, because the driver and the linker trust the offsets inside it.
    pub unsafe fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        if set::is_saved_form(&bytes) {
            // SAFETY: the caller guarantees that the contents are well formed.
            return unsafe { ImageSet::from_bytes(bytes) }?.only_image();
        }
        // SAFETY: the same.
        unsafe { Self::from_code(bytes) }
    }

    /// Reads an image from a file that [`save`](Self::save) wrote, or that has any of NVIDIA's
    /// [`Format`](crate::Format)s. Blocks while the file is read.
    ///
    /// # Errors
    ///
    /// Those of [`from_bytes`](Self::from_bytes), and [`Io`](crate::ErrorKind::Io) if the file
    /// cannot be read.
    ///
    /// # Safety
    ///
    /// The file's contents must meet the requirements of [`from_bytes`](Self::from_bytes).
    pub unsafe fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller guarantees that the contents are well formed.
        read(path.as_ref(), |bytes| unsafe { Self::from_bytes(bytes) })
    }

    /// Writes the image to a file, together with its C++ names and types and its log. Blocks while
    /// the file is written. For NVIDIA's tools, write [`as_bytes`](Self::as_bytes) instead.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        ImageSet::from_targets([(None, self)].into_iter()).save(path)
    }
}

impl ImageSet {
    /// Reads a set from a file that [`save`](Self::save) or [`Image::save`] wrote. Blocks while the
    /// file is read.
    ///
    /// # Errors
    ///
    /// Those of [`from_bytes`](Self::from_bytes), and [`Io`](crate::ErrorKind::Io) if the file
    /// cannot be read.
    ///
    /// # Safety
    ///
    /// The file's contents must meet the requirements of [`from_bytes`](Self::from_bytes).
    pub unsafe fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller guarantees that the contents are well formed.
        read(path.as_ref(), |bytes| unsafe { Self::from_bytes(bytes) })
    }

    /// Writes [`as_bytes`](Self::as_bytes) to a file. Blocks while the file is written.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        fs::write(&path, self.as_bytes()).map_err(|error| {
            Error::from(error).context(format!("writing {}", path.as_ref().display()))
        })
    }
}

/// Reads a file and decodes it. Any error names the file.
fn read<T>(path: &Path, decode: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    let decoded = fs::read(path).map_err(Error::from).and_then(decode);
    decoded.map_err(|error| error.context(format!("reading {}", path.display())))
}
