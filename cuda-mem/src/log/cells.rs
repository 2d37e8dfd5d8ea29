//! What a log's cells say. An error completes the sentence "the size "x" …".

use super::table::Action;

const ROUNDED: &str = "has been rounded by a spreadsheet; import that column as text";

/// Takes off white space, and quotes that followed some.
pub(super) fn trim(cell: &[u8]) -> &[u8] {
    let cell = str::from_utf8(cell).map_or(cell.trim_ascii(), |text| text.trim().as_bytes());
    if let [b'"', inner @ .., b'"'] = cell { inner.trim_ascii() } else { cell }
}

pub(super) fn action(cell: &[u8]) -> Result<Action, &'static str> {
    [("allocate", Action::Allocate), ("free", Action::Free), ("allocate failure", Action::Failure)]
        .into_iter()
        .find_map(|(name, action)| cell.eq_ignore_ascii_case(name.as_bytes()).then_some(action))
        .ok_or("is none of `allocate`, `free` and `allocate failure`")
}

pub(super) fn hexadecimal(cell: &[u8]) -> Result<u64, &'static str> {
    let digits = match cell {
        // What glibc prints for a null pointer.
        _ if cell.eq_ignore_ascii_case(b"(nil)") => return Ok(0),
        [b'0', b'x' | b'X', digits @ ..] => digits,
        // A spreadsheet that took it for a number may have added decimals.
        _ => without_zero_decimals(cell, b".,"),
    };
    number(digits, 16).ok_or(if has_exponent(cell) {
        ROUNDED
    } else {
        "is no hexadecimal number of 64 bits"
    })
}

/// A whole number, which a spreadsheet may have given decimals or groups of thousands.
pub(super) fn size(cell: &[u8], delimiter: u8) -> Result<usize, &'static str> {
    if let Some(size) = number(cell, 10) {
        return Ok(size as usize);
    }
    // Cells are parted by commas only where the decimal mark is a point.
    let marks: &[u8] = if delimiter == b',' { b"." } else { b".," };
    let readings =
        marks.iter().filter_map(|&mark| grouped(without_zero_decimals(cell, &[mark]), mark));
    match Vec::from_iter(readings)[..] {
        [a, b] if a != b => {
            Err("could have decimals or thousands; save that column as plain numbers")
        }
        [size, ..] => Ok(size as usize),
        [] if has_exponent(cell) => Err(ROUNDED),
        [] => Err("is no whole number of bytes"),
    }
}

/// Digits in groups of three, parted by anything that locales use but their decimal `mark`.
fn grouped(cell: &[u8], mark: u8) -> Option<u64> {
    let text = str::from_utf8(cell).ok()?;
    let separator = text.chars().find(|c| !c.is_ascii_digit()).unwrap_or(' ');
    let groups = Vec::from_iter(text.split(separator));
    let is_regular = groups.len() == 1
        || ((1..=3).contains(&groups[0].len())
            && !text.starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3));
    let is_separator =
        ",.' \u{a0}\u{202f}\u{2019}".contains(separator) && separator != char::from(mark);
    number(groups.concat().as_bytes(), 10).filter(|_| is_regular && is_separator)
}

fn without_zero_decimals<'a>(cell: &'a [u8], marks: &[u8]) -> &'a [u8] {
    match cell.iter().rposition(|&byte| byte != b'0') {
        Some(at) if marks.contains(&cell[at]) && at + 1 < cell.len() => &cell[..at],
        _ => cell,
    }
}

fn has_exponent(cell: &[u8]) -> bool {
    cell.windows(2).any(|pair| pair.eq_ignore_ascii_case(b"e+"))
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    // std would take a sign.
    u64::from_str_radix(str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?, radix)
        .ok()
}
