//! Holding a Rust signature against what is known of a kernel's parameters.

use cuda_sys::ext::CppType;
use cuda_sys::{Error, ErrorKind, Result};

use super::rust_type::RustType;

/// Those of one kernel. Public only because `Args` names it.
pub struct Parameters {
    pub(super) kernel: String,
    /// The driver's. Offsets need not agree, since it places each argument itself.
    pub(super) sizes: Vec<usize>,
    pub(super) types: Option<Vec<CppType>>,
}

impl Parameters {
    pub(super) fn check(&self, given: &[RustType]) -> Result<()> {
        let Self { kernel, sizes, types } = self;
        let mismatch = |index: usize| {
            let (position, count) = (index + 1, sizes.len());
            let cpp = types.as_ref().and_then(|types| types.get(index));
            let (rust, size) = match (given.get(index), sizes.get(index)) {
                (Some(rust), Some(&size)) => (rust, size),
                (Some(RustType { name, .. }), None) => {
                    let none = format!("there is no parameter {position} for `{name}`");
                    return Some(format!("it has {count} parameters, so {none}"));
                }
                (None, size) => {
                    let what =
                        cpp.map_or(format!("of {} bytes", size?), |c| format!("`{}`", c.name));
                    let missing = format!("parameter {position}, {what}, is missing");
                    return Some(format!("it has {count} parameters, and {missing}"));
                }
            };
            let RustType { name, bytes, .. } = rust;
            let by_size =
                (*bytes != size).then(|| format!("has {size} bytes, but `{name}` has {bytes}"));
            let Some(cpp) = cpp else { return Some(format!("parameter {position} {}", by_size?)) };
            let why = rust.misfit_as_parameter(cpp).or_else(|| Some(format!("it {}", by_size?)))?;
            Some(format!("parameter {position} is `{}`, not `{name}`: {why}", cpp.name))
        };
        let Some(problem) = (0..given.len().max(sizes.len())).find_map(mismatch) else {
            return Ok(());
        };
        let given = Vec::from_iter(given.iter().map(|each| each.name)).join(", ");
        let message = format!("the kernel `{kernel}` does not take ({given}): {problem}");
        Err(Error::new(ErrorKind::TypeMismatch, message))
    }
}
