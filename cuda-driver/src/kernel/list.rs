//! Arguments whose number and types are known only at run time.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::{fmt, iter, slice};

use cuda_sys::Result;

use super::args::{Arg, Args, Param, Signature, sealed};
use super::rust_type::RustType;
use super::signature::Parameters;
use crate::memory::{OwnedUse, Use};

/// The signature of a kernel that is launched with an [`&ArgList`](ArgList).
#[derive(Debug)]
pub enum Dynamic {}

impl Signature for Dynamic {}
impl sealed::Signature for Dynamic {
    fn params() -> Option<Vec<RustType>> {
        None
    }
}

/// A list of any number of arguments, for a kernel that was looked up as [`Dynamic`].
///
/// Each launch checks the arguments in the same way as a [lookup](crate::Module::kernel) checks a
/// signature. The list keeps the arguments' memory alive and does not borrow it, so it can be used
/// for many launches. Dropping the list may block if dropping that memory may.
#[derive(Clone, Default)]
pub struct ArgList {
    types: Vec<RustType>,
    /// The arguments' bytes, one after another and unaligned. Padding inside a value is not
    /// initialised.
    values: Vec<MaybeUninit<u8>>,
    uses: Vec<OwnedUse>,
    /// For each argument that is a slice, its addresses.
    bounds: Vec<Option<Range<u64>>>,
}

impl ArgList {
    /// Creates an empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an argument for a parameter of type `P`, which is usually inferred.
    pub fn push<P: Param>(&mut self, mut arg: impl Arg<P>) -> &mut Self {
        let rust_type = P::describe();
        self.bounds.push(sealed::Arg::<P>::bounds(&mut arg));
        let (value, uses) = sealed::Arg::<P>::marshal(&mut arg);
        // SAFETY: `marshal` returns a pointer to a value of the size that `P::describe` gives, and
        // that value lives as long as `arg`.
        let bytes = unsafe { slice::from_raw_parts(value.cast(), rust_type.bytes) };
        self.values.extend_from_slice(bytes);
        self.types.push(rust_type);
        self.uses.extend(uses.into_iter().flatten().map(Use::retain));
        self
    }

    /// Adds an argument that is given as raw bytes. Only its size is checked, as for a struct.
    pub fn push_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.values.extend(bytes.iter().copied().map(MaybeUninit::new));
        self.types.push(RustType::opaque("bytes", bytes.len()));
        self.bounds.push(None);
        self
    }
}

impl Args<Dynamic> for &ArgList {}
impl sealed::Args<Dynamic> for &ArgList {
    fn check(&self, parameters: &Parameters) -> Result<()> {
        parameters.check(&self.types)
    }

    fn marshal<R>(&mut self, module: Use, launch: impl FnOnce(&[*const c_void], &[Use]) -> R) -> R {
        let mut next = self.values.as_ptr();
        let params = Vec::from_iter(self.types.iter().map(|rust_type| {
            let value = next;
            next = next.wrapping_add(rust_type.bytes);
            value.cast()
        }));
        let uses = Vec::from_iter(iter::once(module).chain(self.uses.iter().map(OwnedUse::borrow)));
        launch(&params, &uses)
    }

    fn bounds(&mut self, index: usize) -> Option<Range<u64>> {
        self.bounds[index].clone()
    }
}

impl fmt::Debug for ArgList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.types.iter().map(|rust_type| rust_type.name)).finish()
    }
}
