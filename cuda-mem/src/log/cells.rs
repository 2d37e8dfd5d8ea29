//! Parsing the cells of a log. An error is the end of a sentence that starts like `the size "x"`.

const ROUNDED: &str = "has been rounded by a spreadsheet; import that column as text";

/// What locales put between groups of thousands. The last three are the no-break space, the narrow
/// no-break space and the typographic apostrophe.
const THOUSANDS_SEPARATORS: [char; 7] = [',', '.', '\'', ' ', '\u{a0}', '\u{202f}', '\u{2019}'];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Allocate,
    Free,
    Failure,
}

/// Removes white space around a cell, and the quotes that the CSV parser leaves after white space.
pub(super) fn trim(cell: &[u8]) -> &[u8] {
    let cell = str::from_utf8(cell).map_or(cell.trim_ascii(), |text| text.trim().as_bytes());
    if let [b'"', inner @ .., b'"'] = cell { inner.trim_ascii() } else { cell }
}

pub(super) fn action(cell: &[u8]) -> Result<Action, &'static str> {
    if cell.eq_ignore_ascii_case(b"allocate") {
        Ok(Action::Allocate)
    } else if cell.eq_ignore_ascii_case(b"free") {
        Ok(Action::Free)
    } else if cell.eq_ignore_ascii_case(b"allocate failure") {
        Ok(Action::Failure)
    } else {
        Err("is not `allocate`, `free` or `allocate failure`")
    }
}

/// Parses a pointer or a stream's handle.
pub(super) fn hexadecimal(cell: &[u8]) -> Result<u64, &'static str> {
    // This is how glibc prints a null pointer.
    if cell.eq_ignore_ascii_case(b"(nil)") {
        return Ok(0);
    }
    let digits = match cell {
        [b'0', b'x' | b'X', digits @ ..] => digits,
        // A spreadsheet that took the cell for a decimal number may have added decimals.
        _ => without_zero_decimals(cell, b".,"),
    };
    match parse_digits(digits, 16) {
        Some(number) => Ok(number),
        None if has_exponent(cell) => Err(ROUNDED),
        None => Err("is not a hexadecimal number of at most 64 bits"),
    }
}

/// Parses a whole number, to which a spreadsheet may have added decimals or thousands separators.
pub(super) fn size(cell: &[u8], delimiter: u8) -> Result<usize, &'static str> {
    if let Some(size) = parse_digits(cell, 10) {
        return Ok(size as usize);
    }
    let parse_with = |mark| parse_grouped(without_zero_decimals(cell, &[mark]), mark);
    let with_decimal_point = parse_with(b'.');
    // A locale with a decimal comma does not separate cells with commas.
    let with_decimal_comma = if delimiter == b',' { None } else { parse_with(b',') };
    match (with_decimal_point, with_decimal_comma) {
        (Some(a), Some(b)) if a != b => {
            Err("could have decimals or thousands; save that column as plain numbers")
        }
        (Some(size), _) | (None, Some(size)) => Ok(size as usize),
        (None, None) if has_exponent(cell) => Err(ROUNDED),
        (None, None) => Err("is not a whole number of bytes"),
    }
}

/// Parses digits that may be in groups of three, with any separator other than `decimal_mark`.
fn parse_grouped(cell: &[u8], decimal_mark: u8) -> Option<u64> {
    let text = str::from_utf8(cell).ok()?;
    let Some(separator) = text.chars().find(|c| !c.is_ascii_digit()) else {
        return parse_digits(cell, 10);
    };
    if !THOUSANDS_SEPARATORS.contains(&separator) || separator == char::from(decimal_mark) {
        return None;
    }
    let groups = Vec::from_iter(text.split(separator));
    let is_well_formed = (1..=3).contains(&groups[0].len())
        && !text.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    if is_well_formed { parse_digits(groups.concat().as_bytes(), 10) } else { None }
}

/// Removes an ending such as `.00`: one of `decimal_marks`, followed by one or more zeros.
fn without_zero_decimals<'a>(cell: &'a [u8], decimal_marks: &[u8]) -> &'a [u8] {
    match cell.iter().rposition(|&byte| byte != b'0') {
        Some(mark) if decimal_marks.contains(&cell[mark]) && mark + 1 < cell.len() => &cell[..mark],
        _ => cell,
    }
}

/// Whether the cell is in scientific notation, as in `1.07E+09`.
fn has_exponent(cell: &[u8]) -> bool {
    cell.windows(2).any(|pair| pair.eq_ignore_ascii_case(b"e+"))
}

fn parse_digits(digits: &[u8], radix: u32) -> Option<u64> {
    // `from_str_radix` would accept a plus sign.
    if digits.starts_with(b"+") {
        return None;
    }
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
