//! The C++ names and types of the kernels, globals and structs that were named when a program was
//! compiled.

/// A named kernel or global.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// The name as it is written in C++.
    pub name: String,
    /// The mangled name, by which the driver looks it up.
    pub symbol: String,
    /// The types of a kernel's parameters, or the single type of a global, if they are known.
    pub types: Option<Vec<CppType>>,
}

impl Name {
    /// Finds the entry whose C++ name is `name`, or else the entry whose symbol is `name`. C++
    /// names are compared without whitespace and without a leading `&`.
    pub fn find<'a>(names: &'a [Self], name: &str) -> Option<&'a Self> {
        let by_name = names.iter().find(|known| is_same_name(&known.name, name));
        by_name.or_else(|| names.iter().find(|known| known.symbol == name))
    }
}

/// Compares two C++ names without whitespace and without a leading `&`.
pub fn is_same_name(first: &str, second: &str) -> bool {
    fn normalised(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !c.is_whitespace()).skip_while(|&c| c == '&')
    }
    normalised(first).eq(normalised(second))
}

/// A struct whose fields were named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The name that the user gave, which may be an alias.
    pub name: String,
    /// The struct's own type. Its `element` is the name by which other types refer to the struct.
    pub cpp_type: CppType,
    /// The fields that were named, in that order.
    pub fields: Vec<Field>,
}

impl Layout {
    /// Finds the layout of the struct `name`, which is its own name or the one that the user gave.
    pub fn find<'a>(layouts: &'a [Self], name: &str) -> Option<&'a Self> {
        let by_type = layouts.iter().find(|known| is_same_name(&known.cpp_type.element, name));
        by_type.or_else(|| layouts.iter().find(|known| is_same_name(&known.name, name)))
    }
}

/// A field of a struct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The field's name in C++.
    pub name: String,
    /// The number of bytes from the start of the struct.
    pub offset: u64,
    /// The field's type, described as if it were a parameter.
    pub cpp_type: CppType,
}

/// A C++ type, described in enough detail to check a Rust type against it.
///
/// For a parameter that is a pointer or a reference, the fields after `passing` describe the data
/// that it points to. Otherwise they describe the type itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CppType {
    /// The whole type, such as `const float*`.
    pub name: String,
    /// Whether the data is passed by value or through a pointer.
    pub passing: Passing,
    /// The size of the data, or 0 for a type without a size, such as `void`.
    pub bytes: u64,
    /// The type of the data without array bounds, `const` and `volatile`, such as `float`.
    pub element: String,
    /// The size of `element`.
    pub element_bytes: u64,
    /// Whether `element` is an `enum`.
    pub is_enum: bool,
}

/// How a kernel accesses the data of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// The kernel receives a copy.
    Value,
    /// The kernel receives a pointer through which it only reads.
    Read,
    /// The kernel receives a pointer through which it may write.
    Write,
}
