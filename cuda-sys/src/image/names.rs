//! What the compiler knew of the kernels and globals that were named.

/// A kernel or a global.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// As C++ spells it.
    pub name: String,
    /// As the driver knows it.
    pub symbol: String,
    /// Of a kernel's parameters, or the one of a global.
    pub types: Option<Vec<CppType>>,
}

impl Name {
    /// The one with that symbol or C++ name. Spaces and a leading `&` do not matter.
    pub fn find<'a>(names: &'a [Self], name: &str) -> Option<&'a Self> {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| !c.is_whitespace()).skip_while(|&c| c == '&')
        }
        let spelled = names.iter().find(|known| letters(&known.name).eq(letters(name)));
        spelled.or_else(|| names.iter().find(|known| known.symbol == name))
    }
}

/// A C++ type, taken apart as far as a Rust type can be checked against it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CppType {
    /// The whole type, as in `const float*`.
    pub name: String,
    /// Whether the rest describes the type itself or what it points to.
    pub passing: Passing,
    /// The size. It is 0 if there is none, as for `void`.
    pub bytes: u64,
    /// What is left without array bounds, `const` and `volatile`, as in `float`.
    pub element: String,
    /// The size of that.
    pub element_bytes: u64,
    /// Whether that is an `enum`.
    pub is_enum: bool,
}

/// How a kernel gets at a parameter's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// It has a copy.
    Value,
    /// Through a pointer that it only reads.
    Read,
    /// Through a pointer that it may write.
    Write,
}
