//! Handles that kernels reach memory through, as their arguments.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::driver as sys;

use super::args::sealed;
use crate::memory::{Allocation, Use};
use crate::ordering::Access;
use crate::types::RustType;
use crate::{Arg, Param, Signal, Surface, TensorMap, Texture};

/// A handle that kernels reach memory through: a [`Texture`], a [`Surface`], a [`TensorMap`] or a
/// [`Signal`].
///
/// It keeps that memory alive and borrows nothing. A launch takes `&binding`, and is ordered as if
/// it had taken the memory as the binding did: `&` reads and `&mut` writes.
pub trait Binding: HasBound {}

pub trait HasBound {
    fn bound(&self) -> &Bound;
}

/// What a launch with a binding uses. Public only because `Binding` names it.
#[derive(Clone)]
pub struct Bound {
    memory: Allocation,
    access: Access,
    /// What destroys the driver's object, if there is one.
    object: Option<Allocation>,
}

impl Bound {
    pub(crate) fn new(used: Use, object: Option<Allocation>) -> Self {
        Self { memory: used.memory.retain(), access: used.access, object }
    }

    #[inline]
    pub(crate) fn memory(&self) -> Use<'_> {
        Use { memory: self.memory.borrow(), access: self.access }
    }

    #[inline]
    pub(super) fn uses(&self) -> [Option<Use<'_>>; 2] {
        let object = self.object.as_ref();
        [
            Some(self.memory()),
            object.map(|kept| Use { memory: kept.borrow(), access: Access::Read }),
        ]
    }
}

macro_rules! bindings {
    ($($type:ty => $param:ty),*) => {$(
        impl Binding for $type {}
        impl HasBound for $type {
            fn bound(&self) -> &Bound {
                &self.bound
            }
        }

        #[diagnostic::do_not_recommend]
        impl Arg<$param> for &$type {}
        impl sealed::Arg<$param> for &$type {
            #[inline]
            fn marshal(&mut self) -> (*const c_void, [Option<Use<'_>>; 2]) {
                (ptr::from_ref(&self.raw).cast(), self.bound.uses())
            }
        }
    )*};
}
bindings!(Texture => Texture, Surface => Surface, TensorMap => TensorMap, Signal => *mut u64);

macro_rules! params {
    ($($type:ty => $raw:ty),*) => {$(
        impl Param for $type {}
        impl sealed::Param for $type {
            fn describe() -> RustType {
                let _: fn(&Self) -> &$raw = |binding| &binding.raw;
                RustType::passed_as::<Self, $raw>()
            }
        }
    )*};
}
params!(Texture => sys::CUtexObject, Surface => sys::CUsurfObject, TensorMap => sys::CUtensorMap);
