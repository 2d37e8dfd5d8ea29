//! The texts and names that make up a program, apart from its options.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::text::decode;

/// The text of each in-memory header, by the name with which it is included.
pub(crate) type Headers = BTreeMap<Vec<u8>, Vec<u8>>;

/// The names of the fields that were given to `Program::fields`, by the name of their struct.
pub(crate) type Structs = BTreeMap<String, Vec<String>>;

/// Among the names of a struct's fields, this stands for the fields that are left out on purpose.
pub const OTHER_FIELDS: &str = "..";

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) text: Vec<u8>,
    pub(crate) file_name: PathBuf,
    /// The file that the text was read from, which `file_name` no longer names once it has been set.
    pub(crate) path: Option<PathBuf>,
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
        Self {
            text: decode(text),
            file_name,
            path: None,
            headers: Headers::new(),
            names: BTreeMap::new(),
            globals: BTreeSet::new(),
            structs: Structs::new(),
        }
    }
}
