//! Recovers the C++ types of kernels and globals, which NVRTC has no API for.
//!
//! NVRTC does report the mangled symbol of any name expression. So we append the templates in
//! `types.cuh` to the source, and ask for the symbol of an instance whose template arguments
//! describe the types. Demangling that symbol gives one `__row<…>` for each type.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use cuda_sys::ext::{CppType, Passing};

use crate::compilation::{Request, Response};

const QUERY_TEMPLATES: &[u8] = include_bytes!("types.cuh");

/// A log that contains one of these has an error in the appended templates or in a name expression.
const QUERY_MARKERS: [&str; 2] = ["__cuda_core", "__nv_name_map"];

const MAX_DEMANGLE_DEPTH: u32 = 256;

/// The types of a kernel's parameters or the type of a global, or `None` if they are unknown.
type Types = Option<Vec<CppType>>;

/// Runs `request`. If it succeeds, also returns the types of each of its expressions.
pub(crate) fn compile_and_recover(request: Request) -> (Response, Vec<Types>) {
    let count = request.expressions.len();
    if count == 0 {
        return (request.run(), Vec::new());
    }
    let mut expressions = request.expressions.to_vec();
    expressions.extend(request.expressions.iter().map(|expression| {
        format!("&__cuda_core::__ask<decltype(__cuda_core::__of({expression}, 0))>")
    }));
    let source = [request.source, QUERY_TEMPLATES].concat();
    let mut response = Request { source: &source, expressions: &expressions, ..request }.run();

    if let Ok(output) = &mut response.output {
        let query_symbols = output.symbols.split_off(count);
        return (response, query_symbols.iter().map(|symbol| parse_types(symbol)).collect());
    }
    if QUERY_MARKERS.iter().any(|marker| response.log.contains(marker)) {
        // Either the queries caused the failure, or they clutter the user's own errors. Compile
        // again without them.
        return (request.run(), vec![None; count]);
    }
    (response, Vec::new())
}

/// Returns the line to add to the log if the types of `name` are unknown.
pub(crate) fn not_recovered_warning(name: &str) -> String {
    format!(
        "\nwarning: the C++ types of `{name}` could not be recovered, so looking it up checks only \
         sizes. Recovering types needs C++11 or later, and every class template that a parameter \
         points to must be possible to instantiate."
    )
}

fn parse_types(query_symbol: &str) -> Types {
    // The rows of a kernel's parameters are nested in an outer row, which has no fields of its own.
    demangle(query_symbol)?
        .split("__cuda_core::__row<")
        .filter(|row| row.contains("__cuda_core::__next"))
        .map(parse_row)
        .collect()
}

/// Parses the three fields of a row: the whole type, the element type, and four numbers.
fn parse_row(row: &str) -> Option<CppType> {
    let mut fields = row.split(", __cuda_core::__next, ");
    let whole = fields.next()?;
    let mut element = fields.next()?;
    let digit_runs = fields.next()?.split(|c: char| !c.is_ascii_digit());
    let numbers: Vec<u64> = digit_runs.filter_map(|digits| digits.parse().ok()).collect();
    let [is_pointer, is_enum, bytes, element_bytes] = *numbers.first_chunk()?;

    let mut is_const = false;
    while let Some((rest, word @ ("const" | "volatile" | "restrict"))) = element.rsplit_once(' ') {
        element = rest;
        is_const |= word == "const";
    }
    // The demangler writes `float const*`, but users write `const float*`.
    let name = match whole.strip_prefix(element).and_then(|rest| rest.strip_prefix(" const")) {
        Some(rest) if !element.ends_with('*') => format!("const {element}{rest}"),
        _ => whole.into(),
    };
    let is_function = bytes == 0 && element.ends_with(')');
    let passing = if is_pointer == 0 {
        Passing::Value
    } else if is_const || is_function {
        Passing::Read
    } else {
        Passing::Write
    };
    Some(CppType {
        name,
        passing,
        bytes,
        element: element.into(),
        element_bytes,
        is_enum: is_enum != 0,
    })
}

/// Returns the C++ name of `symbol`, or `None` if it is not a mangled name.
pub(crate) fn demangle(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parse_options = ParseOptions::default().recursion_limit(MAX_DEMANGLE_DEPTH);
    let symbol = Symbol::new_with_options(symbol, &parse_options).ok()?;
    symbol.demangle_with_options(&DemangleOptions::new().recursion_limit(MAX_DEMANGLE_DEPTH)).ok()
}
