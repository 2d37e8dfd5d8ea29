//! What can be lent to a foreign call.

use std::ops::{Deref, DerefMut};
use std::ptr;

use bytemuck::Pod;

use crate::memory::{DeviceSlice, Use};
use crate::ordering::Access;

/// Memory for [`Stream::with_raw`](crate::Stream::with_raw): `&buffer`, which is read and becomes a
/// `*const T`; `&mut buffer`, which is written and becomes a `*mut T`; or a tuple of up to 12, or a
/// `Vec`, of those.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be lent to a foreign call",
    note = "pass `&buffer`, `&mut buffer`, or a tuple or a `Vec` of those"
)]
pub trait Lend: Sealed {
    /// Its device addresses, in the same arrangement.
    type Raw;

    #[doc(hidden)]
    fn lend<'a>(&'a mut self, uses: &mut Vec<Use<'a>>) -> Self::Raw;
}

pub trait Sealed {}

macro_rules! slices {
    ($([$($generics:tt)*] $type:ty => $raw:ty, $access:ident, |$arg:ident| $slice:expr;)*) => {$(
        impl<T: Pod, $($generics)*> Sealed for $type {}
        #[diagnostic::do_not_recommend]
        impl<T: Pod, $($generics)*> Lend for $type {
            type Raw = $raw;

            fn lend<'a>(&'a mut self, uses: &mut Vec<Use<'a>>) -> $raw {
                let $arg = self;
                let memory: &DeviceSlice<T> = $slice;
                uses.push(memory.used(Access::$access));
                ptr::with_exposed_provenance_mut::<T>(memory.address() as usize)
            }
        }
    )*};
}
slices! {
    [] &DeviceSlice<T> => *const T, Read, |arg| arg;
    [] &mut DeviceSlice<T> => *mut T, Write, |arg| arg;
    [B: Deref<Target = DeviceSlice<T>>] &B => *const T, Read, |arg| B::deref(arg);
    [B: DerefMut<Target = DeviceSlice<T>>] &mut B => *mut T, Write, |arg| B::deref_mut(arg);
}

impl<L: Lend> Sealed for Vec<L> {}
impl<L: Lend> Lend for Vec<L> {
    type Raw = Vec<L::Raw>;

    fn lend<'a>(&'a mut self, uses: &mut Vec<Use<'a>>) -> Self::Raw {
        self.iter_mut().map(|each| each.lend(uses)).collect()
    }
}

macro_rules! lend_tuples {
    (@one $($each:ident)*) => {
        impl<$($each: Lend),*> Sealed for ($($each,)*) {}
        impl<$($each: Lend),*> Lend for ($($each,)*) {
            type Raw = ($($each::Raw,)*);

            #[allow(non_snake_case, unused_variables, clippy::unused_unit)]
            fn lend<'a>(&'a mut self, uses: &mut Vec<Use<'a>>) -> Self::Raw {
                let ($($each,)*) = self;
                ($($each.lend(uses),)*)
            }
        }
    };
    () => { lend_tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        lend_tuples!(@one $first $($rest)*);
        lend_tuples!($($rest)*);
    };
}
lend_tuples!(L11 L10 L9 L8 L7 L6 L5 L4 L3 L2 L1 L0);
