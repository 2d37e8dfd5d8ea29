//! Listing the fields of a Rust struct, so that they can be checked against the C++ struct's.

use cuda_sys::ext::Layout;
use cuda_sys::{Error, ErrorKind, Result};

use super::args::{Param, Value, sealed};
use super::module::Module;
use super::rust_type::{RustField, unknown_fields};

/// Implements [`Value`] for a `#[repr(C)]` struct, and lists its fields so that their offsets and
/// types are checked against the C++ struct's.
///
/// ```
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Filter {
///     gain: f32,
///     taps: [f32; 3],
///     r#type: i32,
/// }
/// cuda_driver::impl_value!(Filter { gain, taps = "weights", r#type });
///
/// assert_eq!(Filter::FIELDS, ["gain", "weights", "type"]);
/// ```
///
/// The struct gets the constant `FIELDS`, which you pass to `Program::fields`. A lookup then checks
/// each [kernel](Module::kernel) that takes the struct by value, and [`Module::check_fields`]
/// checks a struct that is in memory.
///
/// Write `field = "name"` if the field has another name in C++, and `0 = "name"` for a tuple
/// struct. Leave out fields that are only padding. Each listed field must be a [`Value`] or a raw
/// pointer.
#[macro_export]
macro_rules! impl_value {
    (@name $field:tt) => { $crate::ext::kernel::without_raw_prefix(::core::stringify!($field)) };
    (@name $field:tt $name:literal) => { $name };
    ($type:ty { $($field:tt $(= $name:literal)?),+ $(,)? }) => {
        impl $type {
            /// The C++ names of the fields, for `Program::fields`.
            #[allow(dead_code)]
            pub const FIELDS: &'static [&'static ::core::primitive::str] =
                &[$($crate::impl_value!(@name $field $($name)?)),+];
        }

        impl $crate::Value for $type {
            fn __fields() -> ::std::vec::Vec<$crate::ext::kernel::RustField> {
                ::std::vec![$($crate::ext::kernel::describe_field(
                    $crate::impl_value!(@name $field $($name)?),
                    ::core::mem::offset_of!(Self, $field),
                    |value: Self| value.$field,
                )),+]
            }
        }
    };
}

/// Describes a field for [`impl_value!`]. The function that reads the field only gives its type.
pub fn describe_field<S, T: Param>(
    cpp_name: &'static str,
    offset: usize,
    _: fn(S) -> T,
) -> RustField {
    RustField { cpp_name, offset, rust_type: <T as sealed::Param>::describe() }
}

/// Turns the raw identifier `r#type` into `type`, for [`impl_value!`].
pub const fn without_raw_prefix(name: &str) -> &str {
    if let [b'r', b'#', ..] = name.as_bytes() { name.split_at(2).1 } else { name }
}

impl Module {
    /// Checks the size and the fields of `T` against the C++ struct `name`, whose fields were named
    /// with `Program::fields`. `T` lists its fields with [`impl_value!`].
    ///
    /// Use this for a struct in a buffer or a global, of which a lookup checks only the size.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NotFound`] if the fields of `name` were not named.
    /// - [`ErrorKind::TypeMismatch`] if `T` does not match. The message names the field.
    pub fn check_fields<T: Value>(&self, name: &str) -> Result<()> {
        let Some(layout) = Layout::find(&self.layouts, name) else {
            return Err(Error::new(ErrorKind::NotFound, unknown_fields(name)));
        };
        let rust = <T as sealed::Param>::describe();
        match rust.mismatch_in_memory(&layout.cpp_type, &self.layouts) {
            None => Ok(()),
            Some(reason) => {
                let message = format!("`{}` does not match `{name}`: {reason}", rust.name);
                Err(Error::new(ErrorKind::TypeMismatch, message))
            }
        }
    }
}
