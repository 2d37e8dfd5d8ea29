//! Whether a Rust type can stand for a C++ one. `docs/compiling.md` has the rules as a table.

use std::any::type_name;
use std::ffi::c_void;

use cuda_sys::ext::{CppType, Passing};

/// A kernel parameter or a global, as Rust declares it. Public only because `Param` names it.
#[derive(Clone, Copy)]
pub struct RustType {
    pub(crate) name: &'static str,
    pub(crate) bytes: usize,
    passing: Passing,
    /// The name and size of the value, or of what it points to.
    data: (&'static str, usize),
}

/// What the bits of a scalar mean.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Bool,
    Signed,
    Unsigned,
    /// Either, as a `char` or an `enum` is.
    Integer,
    Float,
    BrainFloat,
}

impl RustType {
    pub(crate) fn new<Whole, Data>(passing: Passing) -> Self {
        let data = (type_name::<Data>(), size_of::<Data>());
        Self { name: type_name::<Whole>(), bytes: size_of::<Whole>(), passing, data }
    }

    /// A value that only its size is known of.
    pub(crate) fn opaque(name: &'static str, bytes: usize) -> Self {
        Self { name, bytes, passing: Passing::Value, data: (name, bytes) }
    }

    /// A `Whole` that a kernel gets as a `Raw`.
    pub(crate) fn passed_as<Whole, Raw>() -> Self {
        Self { name: type_name::<Whole>(), ..Self::new::<Raw, Raw>(Passing::Value) }
    }

    /// Why it cannot be a parameter of type `cpp`, if it cannot.
    pub(crate) fn misfit_as_parameter(&self, cpp: &CppType) -> Option<String> {
        match (self.passing, cpp.passing) {
            (Passing::Value, Passing::Value) => self.misfit(cpp, true),
            // A struct may wrap an address. Its size is checked against the driver's layout.
            (Passing::Value, _) if meaning_in_rust(without_bounds(self.data).0).is_none() => None,
            (Passing::Value, _) | (_, Passing::Value) => Some("only one is a pointer".into()),
            (Passing::Read, Passing::Write) => {
                Some("the kernel may write there, so use `*mut` or make it `const`".into())
            }
            _ if [type_name::<c_void>(), type_name::<()>()].contains(&self.data.0) => None,
            _ => self.misfit(cpp, false),
        }
    }

    /// Why it cannot be an element of a global of type `cpp`, if it cannot.
    pub(crate) fn misfit_as_global(&self, cpp: &CppType) -> Option<String> {
        self.misfit(cpp, false)
    }

    /// Arrays and CUDA's vector types count as their elements, so `[f32; 3]` is as good as `f32`.
    fn misfit(&self, cpp: &CppType, is_by_value: bool) -> Option<String> {
        let (element, sizes) = without_bounds(self.data);
        let (bytes, expected) = (sizes[sizes.len() - 1], cpp.element_bytes as usize);
        if expected == 0 || cpp.element == "void" {
            return None;
        }
        let (scalar, lanes) = vector(&cpp.element).unwrap_or((&cpp.element, 1));
        match (meaning_in_rust(element), meaning_in_cpp(scalar, cpp.is_enum)) {
            (Some(ours), Some(theirs)) => {
                let agree = match (ours, theirs) {
                    (Meaning::Signed | Meaning::Unsigned, Meaning::Integer) => true,
                    // Memory cannot hold a `bool`, which is no `Pod`.
                    (Meaning::Unsigned, Meaning::Bool) => !is_by_value,
                    _ => ours == theirs,
                };
                (!agree || bytes * lanes != expected)
                    .then(|| format!("`{element}` is no `{scalar}`"))
            }
            _ if sizes.contains(&expected) => None,
            (None, _) if bytes == cpp.bytes as usize => None,
            _ => Some(format!("`{}` has {expected} bytes, and `{element}` {bytes}", cpp.element)),
        }
    }
}

/// The element of an array such as `[[f32; 4]; 2]`, and the size of each level, outermost first.
/// With no specialisation, only the name tells. One that is spelled otherwise counts as a struct.
fn without_bounds((mut name, bytes): (&str, usize)) -> (&str, Vec<usize>) {
    let mut sizes = vec![bytes];
    while let Some((element, len)) = name.strip_prefix('[').and_then(|rest| rest.rsplit_once("; "))
        && let Some(len) = len.strip_suffix(']').and_then(|len| len.parse().ok())
        && let Some(bytes) = sizes[sizes.len() - 1].checked_div(len)
    {
        name = element;
        sizes.push(bytes);
    }
    (name, sizes)
}

fn meaning_in_rust(name: &str) -> Option<Meaning> {
    macro_rules! one_of {
        ($($type:ty),*) => { [$(type_name::<$type>()),*].contains(&name) };
    }
    let meanings = [
        (one_of!(bool), Meaning::Bool),
        (one_of!(i8, i16, i32, i64, i128, isize), Meaning::Signed),
        (one_of!(u8, u16, u32, u64, u128, usize), Meaning::Unsigned),
        (one_of!(f32, f64), Meaning::Float),
        #[cfg(feature = "half")]
        (one_of!(half::f16), Meaning::Float),
        #[cfg(feature = "half")]
        (one_of!(half::bf16), Meaning::BrainFloat),
    ];
    meanings.into_iter().find_map(|(is_it, meaning)| is_it.then_some(meaning))
}

/// The scalar of a type such as `float4` or `ulong4_32a`, and how many it has.
fn vector(name: &str) -> Option<(&str, usize)> {
    let name = name.trim_end_matches("_16a").trim_end_matches("_32a");
    let (stem, lanes) = name.split_at_checked(name.len().checked_sub(1)?)?;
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
    Some((scalar, lanes.parse().ok().filter(|lanes| (1..=4).contains(lanes))?))
}

fn meaning_in_cpp(name: &str, is_enum: bool) -> Option<Meaning> {
    Some(match name {
        "bool" => Meaning::Bool,
        "signed char" | "short" | "int" | "long" | "long long" | "__int128" => Meaning::Signed,
        "char" | "wchar_t" | "char8_t" | "char16_t" | "char32_t" => Meaning::Integer,
        "__half" | "float" | "double" => Meaning::Float,
        "__nv_bfloat16" => Meaning::BrainFloat,
        // Memory holds an address as a number.
        name if name.starts_with("unsigned ") || name.ends_with('*') => Meaning::Unsigned,
        _ if is_enum => Meaning::Integer,
        _ => return None,
    })
}
