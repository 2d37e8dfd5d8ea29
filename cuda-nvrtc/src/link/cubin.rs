//! Reads the symbols of a cubin.

use cuda_sys::ext::{self, Elf};

use super::properties::{Kind, Linkage, Position, Symbol, Type};

// The meanings of the bits in a symbol's flags.
const MANAGED: u8 = 0x04;
const MEMORY_SPACE_MASK: u8 = 0xe0;
const GLOBAL_MEMORY: u8 = 0x20;
const SHARED_MEMORY: u8 = 0x40;
const CONSTANT_MEMORY: u8 = 0x80;

pub(super) fn symbols(cubin: &[u8]) -> Vec<Symbol<'_>> {
    // The assembler adds symbols for its own use, which are weak references or start with a dot.
    let is_internal = |symbol: &ext::Symbol| {
        (symbol.is_weak && !symbol.is_defined) || symbol.name.starts_with('.')
    };
    let all = Elf(cubin).symbols().unwrap_or_default();
    all.into_iter().filter(|symbol| !is_internal(symbol)).map(convert).collect()
}

fn convert(raw: ext::Symbol<'_>) -> Symbol<'_> {
    let linkage = match (raw.is_defined, raw.is_weak) {
        (false, _) => Linkage::Undefined,
        (true, true) => Linkage::Weak,
        (true, false) => Linkage::Strong,
    };
    let kind = match raw.flags & MEMORY_SPACE_MASK {
        _ if raw.is_kernel() => Some(Kind::Kernel),
        _ if raw.is_function => Some(Kind::Function),
        _ if raw.flags & MANAGED != 0 => Some(Kind::Managed),
        GLOBAL_MEMORY => Some(Kind::Global),
        SHARED_MEMORY => Some(Kind::Shared),
        CONSTANT_MEMORY => Some(Kind::Constant),
        _ => None,
    };
    let mut symbol = Symbol::new(raw.name, linkage, kind);
    if !raw.is_function {
        symbol.set_size(raw.size);
    }
    if kind == Some(Kind::Function)
        && let Some(mut types) = raw.prototype.and_then(parse_prototype)
        && !types.is_empty()
    {
        symbol.set_type(Position::Result, types.remove(0));
        symbol.set_parameter_count(types.len());
        for (index, parameter) in types.into_iter().enumerate() {
            symbol.set_type(Position::Parameter(index), parameter);
        }
    }
    symbol
}

/// Parses a prototype such as `#vlb16`, which has a letter for the result and for each parameter.
/// The length of an array follows its letter. Returns `None` if a letter is unknown.
fn parse_prototype(prototype: &str) -> Option<Vec<Option<Type>>> {
    let text = prototype.strip_prefix('#')?;
    let is_letter = |c: char| !c.is_ascii_digit();
    let mut types = Vec::new();
    for (letter, digits) in text.matches(is_letter).zip(text.split(is_letter).skip(1)) {
        let bits = match letter {
            "v" => None,
            "b" => Some(8),
            "h" => Some(16),
            "i" | "f" => Some(32),
            "l" | "d" => Some(64),
            "x" => Some(128),
            _ => return None,
        };
        let is_float = matches!(letter, "f" | "d");
        types.push(bits.map(|bits| Type { is_float, bits, len: digits.parse().ok() }));
    }
    Some(types)
}
