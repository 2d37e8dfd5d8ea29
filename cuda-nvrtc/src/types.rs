//! Recovering the true C++ types of kernels and globals. `types.cuh` has the compiler's half.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use cuda_sys::ext::{CppType, Passing};

use crate::compilation::{Answer, Request};

const QUESTIONS: &[u8] = include_bytes!("types.cuh");

/// Compiles, and gives the types of each of the request's expressions where it can.
pub(crate) fn compile_and_recover(request: Request) -> (Answer, Vec<Option<Vec<CppType>>>) {
    let count = request.expressions.len();
    if count > 0 {
        let ask = |expression| {
            format!("&__cuda_core::__ask<decltype(__cuda_core::__of({expression}, 0))>")
        };
        let questions = request.expressions.iter().map(ask);
        let expressions = &Vec::from_iter(request.expressions.iter().cloned().chain(questions));
        let source = &[request.source, QUESTIONS].concat();
        let mut answer = Request { source, expressions, ..request }.run();
        match &mut answer.output {
            Ok((_, symbols)) => {
                let types = symbols.split_off(count).iter().map(|symbol| read(symbol)).collect();
                return (answer, types);
            }
            // Either the questions are at fault, or they would clutter the user's errors.
            Err(_) if ["__cuda_core", "__nv_name_map"].iter().any(|s| answer.log.contains(s)) => {}
            Err(_) => return (answer, Vec::new()),
        }
    }
    (request.run(), vec![None; count])
}

/// A line for the log.
pub(crate) fn warning(name: &str) -> String {
    format!(
        "\nwarning: the C++ types of `{name}` could not be recovered, so its lookup checks only \
         sizes. That needs C++11, and a size for each class template that it points to."
    )
}

fn read(symbol: &str) -> Option<Vec<CppType>> {
    let text = demangle(symbol)?;
    // A kernel's rows are inside one more, which has no parts of its own.
    let rows = text.split("__cuda_core::__row<").filter(|row| row.contains("__cuda_core::__next"));
    rows.map(read_row).collect()
}

fn read_row(row: &str) -> Option<CppType> {
    let mut parts = row.split(", __cuda_core::__next, ");
    let (whole, qualified, numbers) = (parts.next()?, parts.next()?, parts.next()?);
    let numbers = numbers.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
    let [is_pointer, is_enum, bytes, element_bytes] = *Vec::from_iter(numbers).first_chunk()?;

    let (mut element, mut is_const) = (qualified, false);
    while let Some((rest, word @ ("const" | "volatile" | "restrict"))) = element.rsplit_once(' ') {
        (element, is_const) = (rest, is_const || word == "const");
    }
    // The demangler writes `float const*`.
    let name = match whole.strip_prefix(element).and_then(|rest| rest.strip_prefix(" const")) {
        Some(rest) if !element.ends_with('*') => format!("const {element}{rest}"),
        _ => whole.into(),
    };
    let is_function = bytes == 0 && element.ends_with(')');
    let passing = match (is_pointer, is_const || is_function) {
        (0, _) => Passing::Value,
        (_, true) => Passing::Read,
        (_, false) => Passing::Write,
    };
    let (element, is_enum) = (element.into(), is_enum != 0);
    Some(CppType { name, passing, bytes, element, element_bytes, is_enum })
}

/// None if it is no C++ symbol.
pub(crate) fn demangle(symbol: &str) -> Option<String> {
    symbol.starts_with("_Z").then_some(())?;
    let symbol = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(256));
    symbol.ok()?.demangle_with_options(&DemangleOptions::new().recursion_limit(256)).ok()
}
