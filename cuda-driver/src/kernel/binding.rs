//! Handles that kernels reach memory through, as their arguments.

use crate::memory::Bound;
use crate::ops::Signal;

/// A handle that kernels reach memory through: a [`Texture`](crate::Texture), a
/// [`Surface`](crate::Surface), a [`TensorMap`](crate::TensorMap) or a [`Signal`].
///
/// It keeps that memory alive and borrows nothing. A launch takes `&binding`, and is ordered as if
/// it had taken the memory as the binding did: `&` reads and `&mut` writes.
pub trait Binding: HasBound {}

/// Seals [`Binding`].
pub trait HasBound {
    fn bound(&self) -> &Bound;
}

/// Makes a type with the fields `raw` and `bound` a [`Binding`].
///
/// `Type as Param` lets it be passed for an existing type of parameter. `Type, passed as Raw` makes
/// it a type of parameter of its own, whose value in the kernel is a `Raw`.
macro_rules! impl_binding {
    ($type:ty as $param:ty) => {
        impl crate::kernel::binding::Binding for $type {}
        impl crate::kernel::binding::HasBound for $type {
            fn bound(&self) -> &crate::memory::Bound {
                &self.bound
            }
        }

        #[diagnostic::do_not_recommend]
        impl crate::kernel::args::Arg<$param> for &$type {}
        impl crate::kernel::args::sealed::Arg<$param> for &$type {
            #[inline]
            fn marshal(
                &mut self,
            ) -> (*const std::ffi::c_void, [Option<crate::memory::Use<'_>>; 2]) {
                (std::ptr::from_ref(&self.raw).cast(), self.bound.uses())
            }
        }
    };
    ($type:ty, passed as $raw:ty) => {
        impl_binding!($type as $type);

        impl crate::kernel::args::Param for $type {}
        impl crate::kernel::args::sealed::Param for $type {
            fn describe() -> crate::kernel::rust_type::RustType {
                // This does not compile unless the field has the type that the kernel is told of.
                let _: fn(&Self) -> &$raw = |binding| &binding.raw;
                crate::kernel::rust_type::RustType::passed_as::<Self, $raw>()
            }
        }
    };
}
pub(crate) use impl_binding;

impl_binding!(Signal as *mut u64);
