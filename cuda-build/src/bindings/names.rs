//! Turns C++ names into Rust identifiers.

use std::collections::BTreeMap;

use cuda_nvrtc::{Error, ErrorKind, Result};

const KEYWORDS: &str = "_ abstract as async await become box break const continue crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override \
    priv pub ref return self Self static struct super trait true try type typeof unsafe unsized \
    use virtual where while yield";

pub(crate) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_numeric())
        && name.chars().all(is_word_character)
        && !KEYWORDS.split_whitespace().any(|keyword| keyword == name)
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A set of Rust names that must all differ, such as the fields of one struct.
pub(super) struct Namespace {
    /// The names that the generated code needs for itself.
    reserved: &'static [&'static str],
    /// The C++ name of each Rust name that has been given out.
    taken: BTreeMap<String, String>,
}

impl Namespace {
    pub(super) fn new(reserved: &'static [&'static str]) -> Self {
        Self { reserved, taken: BTreeMap::new() }
    }

    /// Gives `cpp_name` its Rust name, which is `chosen` if the user has chosen one.
    pub(super) fn add(&mut self, cpp_name: &str, chosen: Option<&str>) -> Result<String> {
        let name = chosen.map_or_else(|| self.default_name(cpp_name), String::from);
        if !self.is_allowed(&name) {
            return Err(invalid(format!("`{name}` cannot be the Rust name of `{cpp_name}`")));
        }
        match self.taken.insert(name.clone(), cpp_name.into()) {
            None => Ok(name),
            Some(other) => Err(invalid(format!(
                "`{other}` and `{cpp_name}` would both be `{name}` in Rust, so give one of them \
                 another name with `Build::rust_name`"
            ))),
        }
    }

    /// Joins the words of `cpp_name` with underscores, and appends one if that is not allowed.
    fn default_name(&self, cpp_name: &str) -> String {
        let mut name = String::from(cpp_name);
        if !name.chars().all(is_word_character) {
            let words = cpp_name.split(|c| !is_word_character(c)).map(|it| it.trim_matches('_'));
            name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
        }
        if !self.is_allowed(&name) {
            name.push('_');
        }
        name
    }

    fn is_allowed(&self, name: &str) -> bool {
        is_identifier(name) && !self.reserved.contains(&name)
    }
}
