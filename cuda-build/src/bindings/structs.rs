//! Writes the Rust struct for a C++ struct.
//!
//! Every byte of such a struct belongs to a field, and any bits are valid in each field. So the
//! struct is `Pod`, and can be an element of a buffer as well as an argument.

use cuda_nvrtc::Result;

use super::names::invalid;

/// A Rust type in memory.
#[derive(Clone)]
pub(super) struct RustType {
    pub(super) code: String,
    pub(super) alignment: u64,
}

pub(super) struct RustField {
    pub(super) name: String,
    pub(super) cpp_name: String,
    pub(super) rust_type: RustType,
    pub(super) offset: u64,
    pub(super) bytes: u64,
}

pub(super) struct RustStruct<'a> {
    pub(super) name: &'a str,
    pub(super) cpp_name: &'a str,
    pub(super) bytes: u64,
    /// The fields that were named, in that order.
    pub(super) fields: Vec<RustField>,
}

impl RustStruct<'_> {
    /// Returns the struct's alignment in Rust. It is 1 if the C++ struct is packed.
    pub(super) fn alignment(&self) -> u64 {
        let natural = self.fields.iter().map(|field| field.rust_type.alignment).max().unwrap_or(1);
        let is_aligned = |field: &RustField| field.offset.is_multiple_of(field.rust_type.alignment);
        if self.bytes.is_multiple_of(natural) && self.fields.iter().all(is_aligned) {
            natural
        } else {
            1
        }
    }

    /// Returns the struct's definition and implementations.
    pub(super) fn code(&self) -> Result<String> {
        let Self { name, cpp_name, bytes, .. } = self;
        let is_packed = self.fields.iter().any(|it| it.rust_type.alignment > self.alignment());
        let packed = if is_packed { ", packed" } else { "" };
        let (declarations, rest) = if self.fields.is_empty() {
            let doc = "/// The bytes of the struct, whose fields the build script has not named.";
            let value = format!("impl cuda_core::Value for {name} {{}}\n");
            (format!("    {doc}\n    pub bytes: [u8; {bytes}],\n"), value)
        } else {
            (self.declarations()?, self.constructor() + &self.field_list())
        };
        Ok(format!(
            "/// The C++ struct `{cpp_name}`.
#[derive(Clone, Copy, Debug)]
#[repr(C{packed})]
pub struct {name} {{
{declarations}}}

const _: () = assert!(::core::mem::size_of::<{name}>() == {bytes});
// SAFETY: any bits are valid in each field.
unsafe impl cuda_core::embedded::Zeroable for {name} {{}}
// SAFETY: the same, and the fields add up to the struct's size, so it has no padding.
unsafe impl cuda_core::Pod for {name} {{}}

impl ::core::default::Default for {name} {{
    fn default() -> Self {{
        cuda_core::embedded::Zeroable::zeroed()
    }}
}}

{rest}
"
        ))
    }

    /// Declares the fields in the order of their offsets, with an array of bytes for each gap.
    fn declarations(&self) -> Result<String> {
        let gap = |start: u64, end: u64| match end - start {
            0 => String::new(),
            len => format!("    #[doc(hidden)]\n    pub _gap_at_{start}: [u8; {len}],\n"),
        };
        let mut fields = Vec::from_iter(&self.fields);
        fields.sort_by_key(|field| field.offset);
        let mut code = String::new();
        let mut end = 0;
        for RustField { name, cpp_name, rust_type, offset, bytes } in fields {
            if *offset < end {
                return Err(invalid(format!(
                    "the field `{cpp_name}` of `{}` overlaps another, so name only one of them",
                    self.cpp_name
                )));
            }
            code += &gap(end, *offset);
            code += &format!("    /// `{cpp_name}`\n    pub {name}: {},\n", rust_type.code);
            end = offset + bytes;
        }
        Ok(code + &gap(end, self.bytes))
    }

    fn constructor(&self) -> String {
        let parameters = self.join(|field| format!("{}: {}", field.name, field.rust_type.code));
        let names = self.join(|field| field.name.clone());
        format!(
            "impl {} {{
    /// Creates the struct from its fields. All other bytes are zero.
    pub fn new({parameters}) -> Self {{
        Self {{ {names}, ..::core::default::Default::default() }}
    }}
}}

",
            self.name
        )
    }

    fn field_list(&self) -> String {
        let list = self.join(|field| format!("{} = {:?}", field.name, field.cpp_name));
        format!("cuda_core::impl_value!({} {{ {list} }});\n", self.name)
    }

    fn join(&self, write: impl Fn(&RustField) -> String) -> String {
        Vec::from_iter(self.fields.iter().map(write)).join(", ")
    }
}

/// Returns a struct whose fields' types are unknown, for a build that has no compiler. Its
/// constructor takes any types.
pub(super) fn placeholder(name: &str, cpp_name: &str, fields: &[String]) -> String {
    let parameters = String::from_iter(fields.iter().map(|it| format!("{it}: impl Copy, ")));
    format!(
        "/// The C++ struct `{cpp_name}`. Its fields are not shown, because it was not compiled.
#[derive(Clone, Copy, Debug, Default)]
pub struct {name} {{}}

// SAFETY: the struct has no bytes.
unsafe impl cuda_core::embedded::Zeroable for {name} {{}}
// SAFETY: the same.
unsafe impl cuda_core::Pod for {name} {{}}
impl cuda_core::Value for {name} {{}}

impl {name} {{
    /// Creates the struct from its fields.
    #[allow(unused_variables)]
    pub fn new({parameters}) -> Self {{
        Self {{}}
    }}
}}

"
    )
}
