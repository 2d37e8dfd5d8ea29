//! Checks a Rust signature against what is known about a kernel's parameters.

use std::sync::Arc;

use cuda_sys::ext::{CppType, Layout};
use cuda_sys::{Error, ErrorKind, Result};

use super::rust_type::RustType;

/// The parameters of one kernel. This is `pub` only because the sealed `Args` trait names it.
pub struct Parameters {
    /// The name that the kernel was looked up by.
    pub(super) kernel: String,
    /// The sizes that the driver reports.
    pub(super) sizes: Vec<usize>,
    /// The offsets that the driver reports. They are not checked, because the driver places each
    /// argument itself.
    pub(super) offsets: Vec<usize>,
    /// The C++ types, if they are known and are to be checked.
    pub(super) types: Option<Vec<CppType>>,
    /// The structs of the kernel's module whose fields are known.
    pub(super) layouts: Arc<[Layout]>,
}

impl Parameters {
    /// Fails with [`ErrorKind::TypeMismatch`] at the first parameter that `given` does not match.
    pub(super) fn check(&self, given: &[RustType]) -> Result<()> {
        let count = given.len().max(self.sizes.len());
        let Some(mismatch) = (0..count).find_map(|index| self.mismatch(index, given.get(index)))
        else {
            return Ok(());
        };
        let kernel = &self.kernel;
        let given = Vec::from_iter(given.iter().map(|rust| rust.name)).join(", ");
        let message = format!("the kernel `{kernel}` does not take ({given}): {mismatch}");
        Err(Error::new(ErrorKind::TypeMismatch, message))
    }

    /// Describes how `given` differs from the parameter at `index`, or returns `None` if they
    /// match. `given` is `None` if the signature is too short to have that parameter.
    fn mismatch(&self, index: usize, given: Option<&RustType>) -> Option<String> {
        let position = index + 1;
        let count = self.sizes.len();
        let Some(&size) = self.sizes.get(index) else {
            let name = given?.name;
            return Some(format!(
                "it has {count} parameters, so there is no parameter {position} for `{name}`"
            ));
        };
        let cpp = self.types.as_ref().and_then(|types| types.get(index));
        let Some(rust) = given else {
            let expected = match cpp {
                Some(cpp) => format!("`{}`", cpp.name),
                None => format!("of {size} bytes"),
            };
            return Some(format!(
                "it has {count} parameters, and parameter {position}, {expected}, is missing"
            ));
        };

        let RustType { name, bytes, .. } = *rust;
        let Some(cpp) = cpp else {
            return (bytes != size).then(|| {
                format!("parameter {position} has {size} bytes, but `{name}` has {bytes}")
            });
        };
        let reason = match rust.mismatch_as_parameter(cpp, &self.layouts) {
            Some(reason) => reason,
            None if bytes != size => format!("expected {size} bytes, found {bytes}"),
            None => return None,
        };
        Some(format!("parameter {position} is `{}`, not `{name}`: {reason}", cpp.name))
    }
}
