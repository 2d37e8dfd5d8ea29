//! Turns bindgen's `extern` declarations into entries of `cuda-sys`'s `functions!` macro.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use regex::Regex;
use syn::{ForeignItem, Item, Signature};

use super::symbols::Symbols;

fn signatures(items: &[Item]) -> impl Iterator<Item = &Signature> {
    let blocks = items.iter().filter_map(|item| match item {
        Item::ForeignMod(block) => Some(&block.items),
        _ => None,
    });
    blocks.flatten().filter_map(|item| match item {
        ForeignItem::Fn(function) => Some(&function.sig),
        _ => None,
    })
}

pub(super) fn by_topic(
    library: &str,
    items: &[Item],
    symbols: &Symbols,
) -> Result<BTreeMap<String, String>> {
    // nvJitLink's declared names differ by release, but every release exports the plain ones.
    let release_specific = Regex::new(r"__(nvJitLink\w+?)_\d+_\d+")?;
    let mut topics = BTreeMap::<String, String>::new();
    let mut seen = BTreeSet::new();
    for signature in signatures(items) {
        let symbol = signature.ident.to_string();
        // Some releases declare both names.
        if !seen.insert(release_specific.replace(&symbol, "$1").into_owned()) {
            continue;
        }
        let (topic, since) = match library {
            "driver" => (symbols.topic(&symbol)?, format!(", since {}", symbols.since(&symbol)?)),
            _ => ("functions", String::new()),
        };
        let printed = prettyplease::unparse(&syn::parse_quote!(#signature {}));
        let declaration =
            release_specific.replace(printed.trim_end_matches([' ', '{', '}', '\n']), "$1");
        *topics.entry(topic.into()).or_default() +=
            &format!("    {}{since};\n", declaration.replace('\n', "\n    "));
    }
    for text in topics.values_mut() {
        *text = format!("functions! {{\n    in crate::load::{library}::LIBRARY;\n{text}}}\n");
    }
    Ok(topics)
}

/// A macro that lists every driver symbol, for a crate that stands in for the driver.
pub(super) fn listing(items: &[Item], symbols: &Symbols) -> Result<String> {
    let mut entries = String::new();
    for signature in signatures(items) {
        let symbol = signature.ident.to_string();
        entries += &format!("            {symbol} {},\n", symbols.since(&symbol)?);
    }
    Ok(format!(
        "
/// Invokes the macro `$then` with `symbol first_driver_version,` for every driver function.
#[doc(hidden)]
#[macro_export]
macro_rules! driver_symbols {{
    ($then:ident) => {{
        $then! {{
{entries}        }}
    }};
}}
"
    ))
}
