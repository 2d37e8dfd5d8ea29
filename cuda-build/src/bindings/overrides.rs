//! The Rust names and types that the user has chosen in place of the defaults.

use cuda_nvrtc::Result;
use cuda_sys::ext::is_same_name;

use super::names::invalid;

#[derive(Clone, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) names: Vec<NameOverride>,
    pub(crate) parameters: Vec<ParameterOverride>,
    /// Every C++ name that has been asked about, for the message about an unknown one.
    known_names: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct NameOverride {
    pub(crate) cpp_name: String,
    pub(crate) rust_name: String,
    pub(crate) is_used: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ParameterOverride {
    pub(crate) kernel: String,
    pub(crate) index: usize,
    pub(crate) rust_type: String,
    pub(crate) is_used: bool,
}

impl Overrides {
    /// Returns the Rust name that was last set for `cpp_name`.
    pub(super) fn name(&mut self, cpp_name: &str) -> Option<&str> {
        self.known_names.push(cpp_name.into());
        let matching = self.names.iter_mut().filter(|it| is_same_name(&it.cpp_name, cpp_name));
        matching.fold(None, |_, found| {
            found.is_used = true;
            Some(found.rust_name.as_str())
        })
    }

    pub(super) fn field_name(&mut self, cpp_struct: &str, field: &str) -> Option<&str> {
        self.name(&format!("{cpp_struct}::{field}"))
    }

    /// Returns the Rust type that was last set for a kernel's parameter.
    pub(super) fn parameter(&mut self, kernel: &str, index: usize) -> Option<String> {
        let all = self.parameters.iter_mut();
        let matching = all.filter(|it| it.index == index && is_same_name(&it.kernel, kernel));
        matching.fold(None, |_, found| {
            found.is_used = true;
            Some(found.rust_type.clone())
        })
    }

    /// Fails if an override has applied to nothing, which is most likely a misspelling.
    pub(super) fn check_all_are_used(&self) -> Result<()> {
        if let Some(NameOverride { cpp_name, .. }) = self.names.iter().find(|it| !it.is_used) {
            return Err(invalid(format!(
                "`rust_name` was given `{cpp_name}`, but the program has only {:?}",
                self.known_names
            )));
        }
        match self.parameters.iter().find(|it| !it.is_used) {
            Some(ParameterOverride { kernel, index, .. }) => Err(invalid(format!(
                "`parameter_type` was given `{kernel}` and the index {index}, but the program \
                 names no kernel that is known to have that parameter"
            ))),
            None => Ok(()),
        }
    }
}
