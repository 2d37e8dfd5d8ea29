//! Splits PTX into tokens.

use std::iter;

/// Returns the words, directives and single punctuation marks of `ptx`, skipping comments and
/// strings.
pub fn tokens(mut ptx: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        ptx = skip_to_token(ptx);
        let first = ptx.chars().next()?;
        let mut rest = &ptx[first.len_utf8()..];
        if first == '.' || is_word_character(first) {
            rest = rest.trim_start_matches(is_word_character);
        }
        let token = &ptx[..ptx.len() - rest.len()];
        ptx = rest;
        Some(token)
    })
}

/// Skips any whitespace, comments and strings at the start of `ptx`.
fn skip_to_token(mut ptx: &str) -> &str {
    const DELIMITERS: [(&str, &str); 3] = [("//", "\n"), ("/*", "*/"), ("\"", "\"")];
    loop {
        ptx = ptx.trim_start();
        let Some((open, close)) = DELIMITERS.iter().find(|(open, _)| ptx.starts_with(open)) else {
            return ptx;
        };
        ptx = ptx[open.len()..].split_once(close).map_or("", |(_, rest)| rest);
    }
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || "_$%".contains(c)
}
