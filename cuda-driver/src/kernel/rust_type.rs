//! Decides whether a Rust type matches a C++ type. `docs/compiling.md` has the rules as a table.
//!
//! Rust types are recognised by their names, because stable Rust has no specialisation.

use std::any::type_name;
use std::ffi::c_void;

use cuda_sys::ext::{CppType, Passing};

/// The Rust type of a kernel parameter or a global. This is `pub` only because the sealed `Param`
/// trait names it.
#[derive(Clone, Copy)]
pub struct RustType {
    pub(crate) name: &'static str,
    pub(crate) bytes: usize,
    passing: Passing,
    /// The type that a pointer points to, or else the type of the value that the kernel receives.
    data_name: &'static str,
    data_bytes: usize,
}

/// How the bits of a scalar are interpreted.
#[derive(Clone, Copy, PartialEq)]
enum ScalarKind {
    Bool,
    Signed,
    Unsigned,
    /// An integer that matches both signs, such as a C++ `char` or `enum`.
    AnyInteger,
    Float,
    BrainFloat,
}

impl RustType {
    /// Describes the type `Whole`. `Data` is the type that it points to, or else `Whole` itself.
    pub(crate) fn new<Whole, Data>(passing: Passing) -> Self {
        Self {
            name: type_name::<Whole>(),
            bytes: size_of::<Whole>(),
            passing,
            data_name: type_name::<Data>(),
            data_bytes: size_of::<Data>(),
        }
    }

    /// Describes a value of which only the size is known.
    pub(crate) fn opaque(name: &'static str, bytes: usize) -> Self {
        Self { name, bytes, passing: Passing::Value, data_name: name, data_bytes: bytes }
    }

    /// Describes the type `Whole`, which a kernel receives as a `Raw`.
    pub(crate) fn passed_as<Whole, Raw>() -> Self {
        Self { name: type_name::<Whole>(), ..Self::new::<Raw, Raw>(Passing::Value) }
    }

    /// Returns the reason why this type does not match a parameter of type `cpp`, or `None` if it
    /// matches.
    pub(crate) fn mismatch_as_parameter(&self, cpp: &CppType) -> Option<String> {
        match (self.passing, cpp.passing) {
            (Passing::Value, Passing::Value) => self.data_mismatch(cpp, true),
            (Passing::Value, _) => {
                // A struct may wrap an address. The caller checks its size.
                let (element, _) = self.array_element();
                let is_scalar = rust_scalar_kind(element).is_some();
                is_scalar.then(|| "expected a pointer, found a value".into())
            }
            (_, Passing::Value) => Some("expected a value, found a pointer".into()),
            (Passing::Read, Passing::Write) => {
                Some("the kernel may write there, so use `*mut` or make it `const`".into())
            }
            _ if self.points_to_void() => None,
            _ => self.data_mismatch(cpp, false),
        }
    }

    /// Returns the reason why this type does not match the elements of a global of type `cpp`, or
    /// `None` if it matches.
    pub(crate) fn mismatch_as_global(&self, cpp: &CppType) -> Option<String> {
        self.data_mismatch(cpp, false)
    }

    fn points_to_void(&self) -> bool {
        [type_name::<c_void>(), type_name::<()>()].contains(&self.data_name)
    }

    /// Compares the values, or the data that two pointers point to. Arrays and CUDA's vector types
    /// count as their elements, so `[f32; 3]` matches wherever `f32` does.
    fn data_mismatch(&self, cpp: &CppType, is_by_value: bool) -> Option<String> {
        let (element, sizes) = self.array_element();
        let bytes = sizes[sizes.len() - 1];
        let expected = cpp.element_bytes as usize;
        if expected == 0 || cpp.element == "void" {
            // The C++ type is `void` or incomplete, so anything matches.
            return None;
        }
        let (scalar, components) = split_vector(&cpp.element).unwrap_or((&cpp.element, 1));
        match (rust_scalar_kind(element), cpp_scalar_kind(scalar, cpp.is_enum)) {
            (Some(rust_kind), Some(cpp_kind)) => {
                let kinds_match = match (rust_kind, cpp_kind) {
                    (ScalarKind::Signed | ScalarKind::Unsigned, ScalarKind::AnyInteger) => true,
                    // `bool` is not `Pod`, so a buffer holds such values as `u8`.
                    (ScalarKind::Unsigned, ScalarKind::Bool) => !is_by_value,
                    _ => rust_kind == cpp_kind,
                };
                (!kinds_match || bytes * components != expected)
                    .then(|| format!("expected `{scalar}`, found `{element}`"))
            }
            // One of the types is a struct, so only sizes can be compared. Some level of the Rust
            // array may be one C++ element, or a Rust struct may be the whole C++ array.
            _ if sizes.contains(&expected) => None,
            (None, _) if bytes == cpp.bytes as usize => None,
            _ => {
                let cpp = &cpp.element;
                Some(format!("`{cpp}` has {expected} bytes, but `{element}` has {bytes}"))
            }
        }
    }

    /// Returns the name of the data's innermost element, and the size of each level of nesting,
    /// outermost first. For `[[f32; 4]; 2]`, that is `f32` and `[32, 16, 4]`. A type whose name is
    /// not spelled as an array is its own element.
    fn array_element(&self) -> (&'static str, Vec<usize>) {
        let mut name = self.data_name;
        let mut sizes = vec![self.data_bytes];
        while let Some((element, len)) = split_array(name)
            && let Some(bytes) = sizes[sizes.len() - 1].checked_div(len)
        {
            name = element;
            sizes.push(bytes);
        }
        (name, sizes)
    }
}

/// Splits the name of a Rust array, such as `[f32; 4]`, into its element and its length.
fn split_array(name: &str) -> Option<(&str, usize)> {
    let (element, len) = name.strip_prefix('[')?.strip_suffix(']')?.rsplit_once("; ")?;
    Some((element, len.parse().ok()?))
}

/// Returns the kind of the Rust type `name`, or `None` if it is not a scalar.
fn rust_scalar_kind(name: &str) -> Option<ScalarKind> {
    macro_rules! is_one_of {
        ($($type:ty),*) => { [$(type_name::<$type>()),*].contains(&name) };
    }
    let kinds = [
        (is_one_of!(bool), ScalarKind::Bool),
        (is_one_of!(i8, i16, i32, i64, i128, isize), ScalarKind::Signed),
        (is_one_of!(u8, u16, u32, u64, u128, usize), ScalarKind::Unsigned),
        (is_one_of!(f32, f64), ScalarKind::Float),
        #[cfg(feature = "half")]
        (is_one_of!(half::f16), ScalarKind::Float),
        #[cfg(feature = "half")]
        (is_one_of!(half::bf16), ScalarKind::BrainFloat),
    ];
    kinds.into_iter().find_map(|(matches, kind)| matches.then_some(kind))
}

/// Splits the name of a CUDA vector type, such as `float4` or `ulong4_32a`, into its scalar type
/// and its number of components.
fn split_vector(name: &str) -> Option<(&str, usize)> {
    let name = name.trim_end_matches("_16a").trim_end_matches("_32a");
    let (stem, digit) = name.split_at_checked(name.len().checked_sub(1)?)?;
    let scalar = match stem {
        "short" | "int" | "long" | "float" | "double" | "__half" | "__nv_bfloat16" => stem,
        "char" => "signed char",
        "longlong" => "long long",
        "uchar" => "unsigned char",
        "ushort" => "unsigned short",
        "uint" => "unsigned int",
        "ulong" => "unsigned long",
        "ulonglong" => "unsigned long long",
        _ => return None,
    };
    let components = digit.parse().ok()?;
    (1..=4).contains(&components).then_some((scalar, components))
}

/// Returns the kind of the C++ type `name`, or `None` if it is not a scalar.
fn cpp_scalar_kind(name: &str, is_enum: bool) -> Option<ScalarKind> {
    Some(match name {
        "bool" => ScalarKind::Bool,
        "signed char" | "short" | "int" | "long" | "long long" | "__int128" => ScalarKind::Signed,
        "char" | "wchar_t" | "char8_t" | "char16_t" | "char32_t" => ScalarKind::AnyInteger,
        "__half" | "float" | "double" => ScalarKind::Float,
        "__nv_bfloat16" => ScalarKind::BrainFloat,
        // A buffer holds pointers as unsigned integers.
        name if name.starts_with("unsigned ") || name.ends_with('*') => ScalarKind::Unsigned,
        _ if is_enum => ScalarKind::AnyInteger,
        _ => return None,
    })
}
