//! The names of the constants of C enums.

use std::fmt;

/// The value and the name of each of an enum's constants, in the header's order.
pub(crate) type Names = &'static [(i64, &'static str)];

/// Gives the newtype for a C enum its `NAMES`, and a `Debug` that prints them.
macro_rules! enum_names {
    ($type:ident { $($name:ident = $value:literal,)* }) => {
        impl $type {
            const NAMES: crate::enum_names::Names = &[$(($value, stringify!($name))),*];
        }

        impl ::core::fmt::Debug for $type {
            #[inline]
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                crate::enum_names::write(f, stringify!($type), Self::NAMES, self.0 as i64)
            }
        }
    };
}

/// Returns the name of the first constant that has this `value`.
pub(crate) const fn find(mut names: Names, value: i64) -> Option<&'static str> {
    while let [(known, name), rest @ ..] = names {
        if *known == value {
            return Some(name);
        }
        names = rest;
    }
    None
}

/// Writes the name of `value`, or else the enum's `type_name` with the number.
pub(crate) fn write(
    f: &mut fmt::Formatter<'_>,
    type_name: &str,
    names: Names,
    value: i64,
) -> fmt::Result {
    match find(names, value) {
        Some(name) => f.write_str(name),
        None => write!(f, "{type_name}({value})"),
    }
}

#[cfg(test)]
mod tests {
    use crate::generated::driver::{CUdevice_attribute, CUlimit};

    #[test]
    fn an_enum_prints_its_first_name_or_else_its_number() {
        let alias = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_REGISTERS_PER_BLOCK;
        assert_eq!(format!("{alias:?}"), "CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK");
        assert_eq!(format!("{:?}", CUlimit(999)), "CUlimit_enum(999)");
    }
}
