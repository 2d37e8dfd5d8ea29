//! Lists every type and field for the test that compares layouts with the C compiler's.

use std::collections::BTreeMap;

use quote::ToTokens;
use syn::{Field, Fields, Item};

type Records<'a> = BTreeMap<String, (&'static str, Vec<&'a Field>)>;

pub(super) fn list(library: &str, items: &[Item]) -> String {
    let records: Records = items
        .iter()
        .filter_map(|item| match item {
            Item::Struct(s) if matches!(s.fields, Fields::Named(_)) => {
                Some((s.ident.to_string(), ("struct", s.fields.iter().collect())))
            }
            Item::Union(u) => {
                Some((u.ident.to_string(), ("union", u.fields.named.iter().collect())))
            }
            _ => None,
        })
        .collect();

    let mut text = String::new();
    for (name, (keyword, fields)) in &records {
        let opaque = fields.iter().any(|field| field_name(field) == "_unused");
        if !opaque && !name.to_lowercase().contains("__bindgen") {
            // bindgen names a record by its tag, or by its typedef where it has no tag.
            let tagged = name.ends_with("_st") || name.ends_with("_union");
            // A tag declared inside another record gets that record's name in front.
            let inner = records.keys().find_map(|outer| name.strip_prefix(&format!("{outer}_CU")));
            let tag = inner.map_or(name.clone(), |rest| format!("CU{rest}"));
            // Any other name may be either, so go by a typedef for it if there is one.
            let untagged = || typedef_for(items, name).unwrap_or_else(|| tag.clone());
            let c_name = if tagged { format!("{keyword} {tag}") } else { untagged() };
            text += &format!("    layout!({library}::{name}, \"{c_name}\", [\n");
            members(&records, fields, "", &mut text);
            text += "    ]),\n";
        }
    }
    text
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

/// Writes `rust.path = "c.path",` for each field, going into records that C gives no name.
fn members(records: &Records, fields: &[&Field], prefix: &str, text: &mut String) {
    for field in fields {
        let name = field_name(field);
        if name.starts_with("_bitfield") || name.starts_with("__bindgen_padding") {
            continue;
        }
        let path = format!("{prefix}{name}");
        let type_name = field.ty.to_token_stream().to_string();
        if type_name.contains("__bindgen_ty") {
            members(records, &records[&type_name].1, &format!("{path}."), text);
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
