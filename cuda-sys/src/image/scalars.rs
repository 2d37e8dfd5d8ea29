//! Recognises the scalar and vector types of CUDA C++ by their names.

/// How the bits of a scalar are interpreted.
#[derive(Clone, Copy, PartialEq)]
pub enum ScalarKind {
    /// A boolean.
    Bool,
    /// A signed integer.
    Signed,
    /// An unsigned integer, or a pointer in memory.
    Unsigned,
    /// An integer that matches both signs, such as a C++ `char` or `enum`.
    AnyInteger,
    /// An IEEE 754 number.
    Float,
    /// A `bfloat16`.
    BrainFloat,
}

/// Splits the name of a CUDA vector type, such as `float4` or `ulong4_32a`, into its scalar type
/// and its number of components.
pub fn split_vector(name: &str) -> Option<(&str, usize)> {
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
pub fn cpp_scalar_kind(name: &str, is_enum: bool) -> Option<ScalarKind> {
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

/// Splits the name of an 8-bit float or a vector of them, such as `__nv_fp8x4_e5m2`, into its
/// format and its number of components.
pub fn split_fp8(name: &str) -> Option<(&str, usize)> {
    let (count, format) = name.strip_prefix("__nv_fp8")?.split_once('_')?;
    let components = if count.is_empty() { 1 } else { count.strip_prefix('x')?.parse().ok()? };
    Some((format, components))
}
