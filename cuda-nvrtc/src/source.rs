//! The texts and names that make up a program, apart from its options.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The text of each in-memory header, by the name with which it is included.
pub(crate) type Headers = BTreeMap<Vec<u8>, Vec<u8>>;

/// The names of the fields that were given to `Program::fields`, by the name of their struct.
pub(crate) type Structs = BTreeMap<String, Vec<String>>;

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) text: Vec<u8>,
    pub(crate) file_name: PathBuf,
    pub(crate) headers: Headers,
    /// The names given to `Program::kernel` and `Program::global`, each with its name expression
    /// for NVRTC: `name` for a kernel, and `&name` for a global.
    pub(crate) names: BTreeMap<String, String>,
    /// Those of the names that were given to `Program::global`.
    pub(crate) globals: BTreeSet<String>,
    pub(crate) structs: Structs,
}

impl Source {
    pub(crate) fn new(text: &[u8], file_name: PathBuf) -> Self {
        let mut text = without_bom(text).to_vec();
        // NVRTC does not treat a lone CR as the end of a line, so the first `//` comment would
        // swallow the rest of a source that ends its lines that way.
        if !text.contains(&b'\n') {
            for byte in text.iter_mut().filter(|byte| **byte == b'\r') {
                *byte = b'\n';
            }
        }
        Self {
            text,
            file_name,
            headers: Headers::new(),
            names: BTreeMap::new(),
            globals: BTreeSet::new(),
            structs: Structs::new(),
        }
    }
}

/// The byte order mark of UTF-8, which NVRTC rejects.
pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();

pub(crate) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(BOM).unwrap_or(text)
}
