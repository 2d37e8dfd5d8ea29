//! Arguments whose number and types are known only at run time.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::{fmt, slice};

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

/// Any number of arguments, for a kernel that was looked up as [`Dynamic`].
///
/// Each launch checks them as a [lookup](crate::Module::kernel) checks a tuple. The list keeps
/// their memory alive and borrows nothing, so it can be launched again and again. Dropping it may
/// block if dropping that memory may.
#[derive(Clone, Default)]
pub struct ArgList {
    types: Vec<RustType>,
    /// One after another. Padding in them is not initialised.
    values: Vec<MaybeUninit<u8>>,
    uses: Vec<OwnedUse>,
}

impl ArgList {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an argument for a parameter of type `P`, which is usually inferred.
    pub fn push<P: Param>(&mut self, mut arg: impl Arg<P>) -> &mut Self {
        let (type_, (value, uses)) = (P::describe(), sealed::Arg::<P>::marshal(&mut arg));
        // SAFETY: an argument shows a value of the size that its parameter describes.
        self.values.extend_from_slice(unsafe { slice::from_raw_parts(value.cast(), type_.bytes) });
        self.types.push(type_);
        self.uses.extend(uses.into_iter().flatten().map(Use::retain));
        self
    }

    /// Adds an argument that has no Rust type. It is checked by size, as a struct is.
    pub fn push_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.values.extend(bytes.iter().copied().map(MaybeUninit::new));
        self.types.push(RustType::opaque("bytes", bytes.len()));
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
        let params = Vec::from_iter(self.types.iter().map(|type_| {
            let value = next;
            next = next.wrapping_add(type_.bytes);
            value.cast()
        }));
        launch(
            &params,
            &Vec::from_iter([module].into_iter().chain(self.uses.iter().map(OwnedUse::borrow))),
        )
    }
}

impl fmt::Debug for ArgList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.types.iter().map(|type_| type_.name)).finish()
    }
}
