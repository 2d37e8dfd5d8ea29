//! Faults among the symbols of a link that nvJitLink does not report.
//!
//! Version 13.0 prints a second definition to stderr and then succeeds, and version 12.4 names an
//! undefined symbol nowhere else. Only PTX and cubins can be looked into.

use std::collections::{BTreeMap, BTreeSet};

use cuda_sys::ext::{Elf, Symbol, ptx_tokens};

use super::Input;
use crate::types::demangle;
use crate::{Format, Image};

/// What the driver defines, by how the names start.
const PROVIDED: [&str; 7] = ["vprintf", "malloc", "free", "__assertfail", "__cuda", "cuda", "cnp"];

/// A line of log for each symbol that two inputs define.
pub(super) fn repeated(inputs: &[Input]) -> String {
    let (mut first, mut log) = (BTreeMap::new(), String::new());
    for (input, symbol) in all(inputs).filter(|(_, symbol)| symbol.is_defined) {
        if let Some(other) = first.insert(symbol.name, input) {
            log += &format!("error: '{}' is defined in both {other} and {input}\n", symbol.name);
        }
    }
    log
}

/// A line of log for each symbol that no input is seen to define.
pub(super) fn undefined(inputs: &[Input]) -> String {
    let defined = all(inputs).filter(|(_, symbol)| symbol.is_defined).map(|(_, s)| s.name);
    let defined = BTreeSet::from_iter(defined);
    let is_missing = |name: &str| {
        !defined.contains(name) && !PROVIDED.iter().any(|start| name.starts_with(start))
    };
    let missing = all(inputs).filter(|(_, symbol)| is_missing(symbol.name));
    let line = |(input, symbol): (_, Symbol)| {
        format!("note: {input} uses '{}', which no PTX or cubin of the link defines\n", symbol.name)
    };
    missing.map(line).collect()
}

pub(super) fn needs_more(image: &Image) -> bool {
    of(image).iter().any(|symbol| !symbol.is_defined)
}

/// Follows each quoted C++ symbol with what it means.
pub(super) fn explained(log: &str) -> String {
    let mut text = String::new();
    for part in log.split_inclusive('\'') {
        text += part;
        text.extend(part.strip_suffix('\'').and_then(demangle).map(|name| format!(" ({name})")));
    }
    text
}

fn all(inputs: &[Input]) -> impl Iterator<Item = (&str, Symbol<'_>)> {
    inputs.iter().flat_map(|input| of(&input.image).into_iter().map(|s| (input.name.as_str(), s)))
}

fn of(image: &Image) -> Vec<Symbol<'_>> {
    match image.as_ptx() {
        Some(ptx) => of_ptx(ptx),
        None if image.format() == Format::Cubin => {
            Elf(image.as_bytes()).symbols().unwrap_or_default()
        }
        None => Vec::new(),
    }
}

fn of_ptx(ptx: &str) -> Vec<Symbol<'_>> {
    let mut tokens = ptx_tokens(ptx);
    let mut symbols = Vec::new();
    while let Some(linkage) = tokens.find(|token| matches!(*token, ".visible" | ".extern")) {
        // The name is the first word that is no directive, no number and not in the result's list.
        let (mut name, mut depth, mut is_code, mut is_shared) = (None, 0, false, false);
        let end = tokens.by_ref().find(|&token| {
            match token {
                "(" => depth += 1,
                ")" => depth -= 1,
                ".func" | ".entry" => is_code = true,
                ".shared" => is_shared = true,
                _ if depth > 0 || token.starts_with(|c: char| c == '.' || c.is_ascii_digit()) => {}
                _ => name = name.or(Some(token)),
            }
            matches!(token, ";" | "{")
        });
        let is_prototype = is_code && end == Some(";");
        match (name, linkage) {
            (Some(name), ".extern") if !is_shared => {
                symbols.push(Symbol { name, is_defined: false })
            }
            (Some(name), ".visible") if !is_prototype && !is_shared => {
                symbols.push(Symbol { name, is_defined: true });
            }
            _ => {}
        }
    }
    symbols
}
