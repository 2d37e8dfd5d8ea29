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

/// Returns one call of `functions!` for each topic. The driver's topics are the sections of
/// `cuda.h`, and each other library has a single topic.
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
        let mut topic = "functions";
        let mut since = String::new();
        if library == "driver" {
            topic = symbols.topic(&symbol)?;
            since = format!(", since {}", symbols.since(&symbol)?);
        }
        // prettyplease prints only whole items, so add an empty body and then trim it off.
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

/// The source of a macro that lists every driver symbol. The simulator uses it to export them all.
pub(super) fn driver_symbols_macro(items: &[Item], symbols: &Symbols) -> Result<String> {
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
