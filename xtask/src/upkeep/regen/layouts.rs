//! Lists every type and field for the test that compares layouts with the C compiler's.

use std::collections::BTreeMap;

use quote::ToTokens;
use syn::{Field, Fields, Item};

/// A struct or a union.
struct Record<'a> {
    keyword: &'static str,
    fields: Vec<&'a Field>,
}

/// The records of one library, by their Rust names.
type Records<'a> = BTreeMap<String, Record<'a>>;

/// Returns a call of the test's `layout!` macro for each record that C code can name.
pub(super) fn list(library: &str, items: &[Item]) -> String {
    let mut records = Records::new();
    for item in items {
        match item {
            Item::Struct(item) if matches!(item.fields, Fields::Named(_)) => {
                let fields = item.fields.iter().collect();
                records.insert(item.ident.to_string(), Record { keyword: "struct", fields });
            }
            Item::Union(item) => {
                let fields = item.fields.named.iter().collect();
                records.insert(item.ident.to_string(), Record { keyword: "union", fields });
            }
            _ => {}
        }
    }

    let mut text = String::new();
    for (name, record) in &records {
        let is_opaque = record.fields.iter().any(|field| field_name(field) == "_unused");
        let is_anonymous = name.to_lowercase().contains("__bindgen");
        if is_opaque || is_anonymous {
            continue;
        }
        let c_name = c_name(name, &records, items);
        text += &format!("    layout!({library}::{name}, \"{c_name}\", [\n");
        write_fields(&records, record, "", &mut text);
        text += "    ]),\n";
    }
    text
}

/// How C code spells the record that bindgen calls `name`.
///
/// bindgen names a record after its tag, or after its typedef if it has no tag.
fn c_name(name: &str, records: &Records, items: &[Item]) -> String {
    // bindgen prefixes a tag that is declared inside another record with that record's name.
    let inner = records.keys().find_map(|outer| name.strip_prefix(&format!("{outer}_CU")));
    let tag = inner.map_or(name.to_owned(), |rest| format!("CU{rest}"));
    if name.ends_with("_st") || name.ends_with("_union") {
        return format!("{} {tag}", records[name].keyword);
    }
    // Any other name may be a tag or a typedef, so prefer a typedef that refers to it.
    typedef_for(items, name).unwrap_or(tag)
}

fn typedef_for(items: &[Item], record: &str) -> Option<String> {
    items.iter().find_map(|item| match item {
        Item::Type(alias) if alias.ty.to_token_stream().to_string() == record => {
            Some(alias.ident.to_string())
        }
        _ => None,
    })
}

fn field_name(field: &Field) -> String {
    field.ident.as_ref().expect("a record's fields have names").to_string()
}

/// Writes `rust.path = "c.path",` for each field, and descends into fields of anonymous types.
fn write_fields(records: &Records, record: &Record, prefix: &str, text: &mut String) {
    for field in &record.fields {
        let name = field_name(field);
        if name.starts_with("_bitfield") || name.starts_with("__bindgen_padding") {
            continue;
        }
        let path = format!("{prefix}{name}");
        let type_name = field.ty.to_token_stream().to_string();
        if type_name.contains("__bindgen_ty") {
            write_fields(records, &records[&type_name], &format!("{path}."), text);
        } else {
            let named = path.split('.').filter(|part| !part.starts_with("__bindgen_anon"));
            // bindgen renames the fields whose names are Rust keywords.
            let named = named.map(|part| match part {
                "type_" => "type",
                "fn_" => "fn",
                part => part,
            });
            let c_path = named.collect::<Vec<_>>().join(".");
            *text += &format!("        {path} = \"{c_path}\",\n");
        }
    }
}
