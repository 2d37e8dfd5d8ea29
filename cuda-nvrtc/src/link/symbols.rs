//! Finds the duplicate and undefined symbols that nvJitLink does not report.
//!
//! Version 13.0 prints a duplicate definition to stderr and then succeeds. Version 12.4 names an
//! undefined symbol only on stderr. Only PTX and cubins can be inspected, so the symbols of other
//! inputs are not checked.

use std::collections::{BTreeMap, BTreeSet};

use cuda_sys::ext::{Elf, Symbol, ptx_tokens};
use cuda_sys::{Format, Image};

use super::input::Input;
use crate::types::demangle;

/// The prefixes of the symbols that the driver defines.
const DRIVER_PREFIXES: [&str; 7] =
    ["vprintf", "malloc", "free", "__assertfail", "__cuda", "cuda", "cnp"];

/// Returns one line of log for each symbol that two inputs define.
pub(super) fn report_duplicates(inputs: &[Input]) -> String {
    let mut defined_in = BTreeMap::new();
    let mut log = String::new();
    for (input, symbol) in all_symbols(inputs).filter(|(_, symbol)| symbol.is_defined) {
        if let Some(other) = defined_in.insert(symbol.name, input) {
            log += &format!("error: '{}' is defined in both {other} and {input}\n", symbol.name);
        }
    }
    log
}

/// Returns one line of log for each use of a symbol that no PTX or cubin defines.
pub(super) fn report_undefined(inputs: &[Input]) -> String {
    let defined: BTreeSet<_> = all_symbols(inputs)
        .filter(|(_, symbol)| symbol.is_defined)
        .map(|(_, symbol)| symbol.name)
        .collect();
    let mut log = String::new();
    for (input, Symbol { name, .. }) in all_symbols(inputs) {
        let is_from_driver = DRIVER_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if !defined.contains(name) && !is_from_driver {
            log += &format!(
                "note: {input} uses '{name}', which no PTX or cubin in the link defines\n"
            );
        }
    }
    log
}

/// Returns whether `image` uses a symbol that it does not define.
pub(super) fn has_undefined(image: &Image) -> bool {
    symbols_in(image).iter().any(|symbol| !symbol.is_defined)
}

/// Returns `log` with the C++ name added after each mangled symbol in single quotes.
pub(super) fn add_demangled_names(log: &str) -> String {
    let mut text = String::new();
    for piece in log.split_inclusive('\'') {
        text += piece;
        if let Some(name) = piece.strip_suffix('\'').and_then(demangle) {
            text += &format!(" ({name})");
        }
    }
    text
}

/// Returns every symbol of every input, paired with the input's name.
fn all_symbols(inputs: &[Input]) -> impl Iterator<Item = (&str, Symbol<'_>)> {
    inputs.iter().flat_map(|input| {
        symbols_in(&input.image).into_iter().map(|symbol| (input.name.as_str(), symbol))
    })
}

fn symbols_in(image: &Image) -> Vec<Symbol<'_>> {
    match image.as_ptx() {
        Some(ptx) => symbols_in_ptx(ptx),
        None if image.format() == Format::Cubin => {
            Elf(image.as_bytes()).symbols().unwrap_or_default()
        }
        None => Vec::new(),
    }
}

/// Returns the symbols that are declared `.visible` or `.extern`, except those in shared memory.
fn symbols_in_ptx(ptx: &str) -> Vec<Symbol<'_>> {
    let mut tokens = ptx_tokens(ptx);
    let mut symbols = Vec::new();
    while let Some(linkage) = tokens.find(|token| matches!(*token, ".visible" | ".extern")) {
        symbols.extend(parse_declaration(&mut tokens, linkage == ".extern"));
    }
    symbols
}

/// Consumes the tokens after `.visible` or `.extern`, up to the `;` or `{` that ends the
/// declaration.
fn parse_declaration<'a>(
    tokens: &mut impl Iterator<Item = &'a str>,
    is_extern: bool,
) -> Option<Symbol<'a>> {
    let mut name = None;
    let mut depth = 0;
    let mut is_function = false;
    let mut is_shared = false;
    let mut is_prototype = false;
    for token in tokens {
        match token {
            ";" | "{" => {
                is_prototype = is_function && token == ";";
                break;
            }
            "(" => depth += 1,
            ")" => depth -= 1,
            ".func" | ".entry" => is_function = true,
            ".shared" => is_shared = true,
            // The name is the first word that is not a directive or a number, and is not inside the
            // parentheses around a function's return value.
            _ if depth > 0 || token.starts_with(|c: char| c == '.' || c.is_ascii_digit()) => {}
            _ => name = name.or(Some(token)),
        }
    }
    // A `.visible` prototype only announces a definition that comes later.
    if is_shared || (is_prototype && !is_extern) {
        return None;
    }
    Some(Symbol { name: name?, is_defined: !is_extern })
}
