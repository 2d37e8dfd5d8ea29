//! Kernel signatures, and the arguments that fit them.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::ext::Passing;

use super::rust_type::RustType;
use super::signature::Parameters;
use crate::memory::{DeviceSlice, Use};
use crate::ordering::Access;

/// A type that kernels take by value. Implement it for a `#[repr(C)]` struct to pass that.
///
/// A struct can hold device addresses. Declare what they point to with
/// [`Launch::reads`](crate::Launch::reads) and [`Launch::writes`](crate::Launch::writes).
pub trait Value: Copy + 'static {}

macro_rules! values {
    ($($type:ty),*) => {$( impl Value for $type {} )*};
}
values!(bool, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64);
#[cfg(feature = "half")]
values!(half::f16, half::bf16);
impl<T: Value, const N: usize> Value for [T; N] {}

/// The type of one kernel parameter: a [`Value`], `*const T` for memory that the kernel only
/// reads, `*mut T`, a [`Texture`](crate::Texture), a [`Surface`](crate::Surface) or a
/// [`TensorMap`](crate::TensorMap).
#[diagnostic::on_unimplemented(
    note = "a parameter is a `Value`, `*const T`, `*mut T`, `Texture`, `Surface` or `TensorMap`"
)]
pub trait Param: sealed::Param {}

/// An argument for a parameter of type `P`: the value itself, `&buffer` for `*const T`,
/// `&mut buffer` for `*mut T`, an [`InPlace`] for either, or a reference to a
/// [`Binding`](crate::Binding). An `Option` of a buffer is null if it is `None`. A raw pointer is
/// passed as it is and not tracked.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no argument for a kernel parameter of type `{P}`",
    note = "pass `&buffer` for `*const T`, `&mut buffer` for `*mut T`, and otherwise that very type"
)]
pub trait Arg<P>: sealed::Arg<P> {}

/// A tuple of up to 32 [`Param`]s, or [`Dynamic`](crate::Dynamic).
pub trait Signature: sealed::Signature {}

/// A tuple with an [`Arg`] for each parameter of `S`, or an [`&ArgList`](crate::ArgList).
#[diagnostic::on_unimplemented(message = "the arguments `{Self}` do not fit the signature `{S}`")]
pub trait Args<S>: sealed::Args<S> {}

/// One slice as several arguments of a launch, both `*const T` and `*mut T`. It counts as written.
#[derive(Clone, Copy)]
pub struct InPlace<'a, T>(&'a DeviceSlice<T>);

impl<T: Pod> DeviceSlice<T> {
    /// Itself as both the input and the output of a kernel that allows for that, as in
    /// `let x = x.in_place();` and then `(x, x, len)`.
    pub fn in_place(&mut self) -> InPlace<'_, T> {
        InPlace(self)
    }
}

impl<T: Pod> fmt::Debug for InPlace<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(crate) mod sealed {
    use super::*;

    pub trait Param {
        fn describe() -> RustType;
    }

    pub trait Arg<P> {
        /// Where the driver finds a `P`, and what the kernel uses through it.
        ///
        /// It takes `&mut self` to call `DerefMut` for memory that is written: a wrapper that copies
        /// on write gives other memory there than through `Deref`.
        fn marshal(&mut self) -> (*const c_void, [Option<Use<'_>>; 2]);
    }

    pub trait Signature {
        /// None if each launch has its own.
        fn params() -> Option<Vec<RustType>>;
    }

    pub trait Args<S> {
        /// Fails unless they fit, if the lookup has not seen to that.
        #[inline(always)]
        fn check(&self, _: &Parameters) -> Result<()> {
            Ok(())
        }

        /// Calls `launch` with where each parameter is, and with `module` and the arguments' uses.
        fn marshal<R>(
            &mut self,
            module: Use,
            launch: impl FnOnce(&[*const c_void], &[Use]) -> R,
        ) -> R;
    }
}

macro_rules! params {
    ($([$($generics:tt)*] $type:ty => $passing:ident),*) => {$(
        impl<$($generics)*> Param for $type {}
        impl<$($generics)*> sealed::Param for $type {
            fn describe() -> RustType {
                RustType::new::<Self, T>(Passing::$passing)
            }
        }
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Arg<$type> for $type {}
        impl<$($generics)*> sealed::Arg<$type> for $type {
            #[inline]
            fn marshal(&mut self) -> (*const c_void, [Option<Use<'_>>; 2]) {
                (ptr::from_ref(self).cast(), [None; 2])
            }
        }
    )*};
}
params!([T: Value] T => Value, [T] *const T => Read, [T] *mut T => Write);

macro_rules! memory_args {
    ($([$($generics:tt)*] $type:ty => $param:ty, $access:ident, |$arg:ident| $slice:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Pod, $($generics)*> Arg<$param> for $type {}
        impl<T: Pod, $($generics)*> sealed::Arg<$param> for $type {
            #[inline]
            fn marshal(&mut self) -> (*const c_void, [Option<Use<'_>>; 2]) {
                let $arg = self;
                let memory: &DeviceSlice<T> = $slice;
                let used = memory.used(Access::$access);
                (ptr::from_ref(memory.address_ref()).cast(), [Some(used), None])
            }
        }
    )*};
}
memory_args! {
    [] &DeviceSlice<T> => *const T, Read, |arg| arg;
    [] &mut DeviceSlice<T> => *mut T, Write, |arg| arg;
    [B: Deref<Target = DeviceSlice<T>>] &B => *const T, Read, |arg| B::deref(arg);
    [B: DerefMut<Target = DeviceSlice<T>>] &mut B => *mut T, Write, |arg| B::deref_mut(arg);
    [] InPlace<'_, T> => *const T, Write, |arg| arg.0;
    [] InPlace<'_, T> => *mut T, Write, |arg| arg.0;
}

macro_rules! optional_args {
    ($($param:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T, A: Arg<$param>> Arg<$param> for Option<A> {}
        impl<T, A: Arg<$param>> sealed::Arg<$param> for Option<A> {
            #[inline]
            fn marshal(&mut self) -> (*const c_void, [Option<Use<'_>>; 2]) {
                let null = (ptr::from_ref::<u64>(&0).cast(), [None; 2]);
                self.as_mut().map_or(null, sealed::Arg::<$param>::marshal)
            }
        }
    )*};
}
optional_args!(*const T, *mut T);

macro_rules! tuples {
    (@one $($param:ident $arg:ident)*) => {
        impl<$($param: Param),*> Signature for ($($param,)*) {}
        impl<$($param: Param),*> sealed::Signature for ($($param,)*) {
            fn params() -> Option<Vec<RustType>> {
                Some(vec![$($param::describe()),*])
            }
        }

        impl<$($param, $arg: Arg<$param>),*> Args<($($param,)*)> for ($($arg,)*) {}
        impl<$($param, $arg: Arg<$param>),*> sealed::Args<($($param,)*)> for ($($arg,)*) {
            #[inline]
            #[allow(non_snake_case, unused_mut)]
            fn marshal<R>(
                &mut self,
                module: Use,
                launch: impl FnOnce(&[*const c_void], &[Use]) -> R,
            ) -> R {
                let ($($arg,)*) = self;
                let mut uses = [MaybeUninit::uninit(); 1 + 2 * <[&str]>::len(&[$(stringify!($arg)),*])];
                uses[0].write(module);
                let mut count = 1;
                $(
                    let ($arg, [first, second]) = sealed::Arg::<$param>::marshal($arg);
                    if let Some(used) = first {
                        uses[count].write(used);
                        count += 1;
                    }
                    if let Some(used) = second {
                        uses[count].write(used);
                        count += 1;
                    }
                )*
                // SAFETY: that many have been written.
                launch(&[$($arg),*], unsafe { uses[..count].assume_init_ref() })
            }
        }
    };
    () => { tuples!(@one); };
    ($param:ident $arg:ident $($rest:ident)*) => {
        tuples!(@one $param $arg $($rest)*);
        tuples!($($rest)*);
    };
}
tuples! {
    P31 A31 P30 A30 P29 A29 P28 A28 P27 A27 P26 A26 P25 A25 P24 A24 P23 A23 P22 A22 P21 A21 P20 A20
    P19 A19 P18 A18 P17 A17 P16 A16 P15 A15 P14 A14 P13 A13 P12 A12 P11 A11 P10 A10
    P9 A9 P8 A8 P7 A7 P6 A6 P5 A5 P4 A4 P3 A3 P2 A2 P1 A1 P0 A0
}
