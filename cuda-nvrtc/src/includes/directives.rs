//! Finding what a text may include. It ignores `#if`, and where in doubt it reports more.

use std::borrow::Cow;

use memchr::{memchr_iter, memmem, memrchr};

/// What follows an `#include` or a `__has_include`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wanted<'a> {
    Quoted(&'a [u8]),
    Angled(&'a [u8]),
    /// The name of a macro, alone.
    Macro(&'a [u8]),
    /// Only a preprocessor could tell.
    Computed,
}

/// Joins continued lines and replaces the trigraphs that matter, as the other functions need.
pub(super) fn normalised(text: &[u8]) -> Cow<'_, [u8]> {
    let mut text = Cow::Borrowed(text);
    for (from, to) in [("??=", "#"), ("??/\n", ""), ("??/\r\n", ""), ("\\\n", ""), ("\\\r\n", "")] {
        let (mut replaced, mut end) = (Vec::new(), 0);
        for at in memmem::find_iter(&text, from) {
            replaced.extend_from_slice(&text[end..at]);
            replaced.extend_from_slice(to.as_bytes());
            end = at + from.len();
        }
        if end > 0 {
            replaced.extend_from_slice(&text[end..]);
            text = replaced.into();
        }
    }
    text
}

pub(super) fn wanted(text: &[u8]) -> impl Iterator<Item = Wanted<'_>> {
    let places = memmem::find_iter(text, "nclude").chain(memmem::find_iter(text, "NCLUDE"));
    places.filter_map(|at| {
        let (before, word, after) = word_at(text, at);
        match word {
            b"include" | b"include_next" => starts_a_directive(before).then(|| operand(after))?,
            _ if is_probe(word) => probed(before, word, after),
            _ => None,
        }
    })
}

/// `__has_include`, or a wrapper of it such as libcu++'s `_CCCL_HAS_INCLUDE`.
fn is_probe(word: &[u8]) -> bool {
    word.windows(11).any(|part| part.eq_ignore_ascii_case(b"has_include"))
}

fn probed<'a>(before: &[u8], word: &[u8], after: &'a [u8]) -> Option<Wanted<'a>> {
    let start = memrchr(b'\n', before).map_or(0, |at| at + 1);
    let line = &before[start..];
    let defined = memmem::find(line, b"define").map(|at| &line[at + b"define".len()..]);
    let defined = defined.filter(|rest| rest.first().is_some_and(is_blank)).map(blanks_skipped);
    // The uses of such a wrapper are read as if they were the real thing.
    let is_in_wrapper = defined.is_some_and(|name| name.is_empty() || is_probe(word_at(name, 0).1));
    let is_computed = match blanks_skipped(after) {
        [b'(', rest @ ..] => match operand(rest)? {
            literal @ (Wanted::Quoted(_) | Wanted::Angled(_)) => return Some(literal),
            Wanted::Macro(_) | Wanted::Computed => true,
        },
        // Under another name, its uses cannot be seen.
        _ => defined.is_some() && word.starts_with(b"__has"),
    };
    (is_computed && !is_in_wrapper).then_some(Wanted::Computed)
}

/// The name of each macro that `text` defines, with what an `#include` of it would want.
pub(super) fn definitions(text: &[u8]) -> impl Iterator<Item = (&[u8], Wanted<'_>)> {
    memmem::find_iter(text, "define").filter_map(|at| {
        let (before, word, after) = word_at(text, at);
        (word == b"define" && starts_a_directive(before)).then_some(())?;
        let (_, name, value) = word_at(blanks_skipped(after), 0);
        // Macros are replaced between angle brackets, but not between quotes.
        match operand(value)? {
            quoted @ Wanted::Quoted(_) => Some((name, quoted)),
            _ => Some((name, Wanted::Computed)),
        }
    })
}

/// Paths in directives that may lead out of the include folders: absolute ones, and those with
/// `..`.
pub(super) fn outward_paths(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = memchr_iter(b'#', text).filter(|&at| starts_a_directive(&text[..=at]));
    let lines = lines.filter_map(|at| text[at..].split(|&byte| byte == b'\n').next());
    let quoted = |line| <[u8]>::split(line, |byte| b"\"<>".contains(byte));
    let bare = |line| <[u8]>::split(line, |byte| b"\"<>(), \t\r".contains(byte));
    lines.flat_map(move |line| quoted(line).chain(bare(line))).filter(|path| match path {
        [b'/', next, ..] => !b"/* ".contains(next),
        _ => path.split(|&byte| byte == b'/').any(|part| part == b".."),
    })
}

/// The identifier around `at`, with all that comes before and after it.
fn word_at(text: &[u8], at: usize) -> (&[u8], &[u8], &[u8]) {
    let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_$".contains(byte);
    let start = at - text[..at].iter().rev().take_while(is_in_word).count();
    let end = at + text[at..].iter().take_while(is_in_word).count();
    (&text[..start], &text[start..end], &text[end..])
}

/// Whether `before` may end in a `#` that is the first thing on its line. Whatever a comment hides
/// is taken to be in order.
fn starts_a_directive(before: &[u8]) -> bool {
    fn trimmed(text: &[u8]) -> &[u8] {
        &text[..text.iter().rposition(|byte| !is_blank(byte)).map_or(0, |at| at + 1)]
    }
    match trimmed(before) {
        [line @ .., b'#'] | [line @ .., b'%', b':'] => {
            matches!(trimmed(line), [] | [.., b'\n' | b'\r'] | [.., b'*', b'/'])
        }
        other => other.ends_with(b"*/"),
    }
}

fn operand(text: &[u8]) -> Option<Wanted<'_>> {
    let until = |text, end| <[u8]>::split(text, move |&byte| byte == end || byte == b'\n').next();
    match blanks_skipped(text) {
        [b'"', rest @ ..] => until(rest, b'"').map(Wanted::Quoted),
        [b'<', rest @ ..] => until(rest, b'>').map(Wanted::Angled),
        rest if ends_the_line(rest) => None,
        rest => match word_at(rest, 0) {
            (_, name, after) if ends_the_line(after) && !name.starts_with(b"__FILE") => {
                Some(Wanted::Macro(name))
            }
            _ => Some(Wanted::Computed),
        },
    }
}

fn ends_the_line(text: &[u8]) -> bool {
    matches!(blanks_skipped(text), [] | [b'\n' | b'\r', ..] | [b'/', b'/', ..])
}

fn blanks_skipped(mut text: &[u8]) -> &[u8] {
    loop {
        text = match text {
            [b'/', b'*', rest @ ..] => memmem::find(rest, b"*/").map_or(&[], |at| &rest[at + 2..]),
            [first, rest @ ..] if is_blank(first) => rest,
            _ => return text,
        }
    }
}

fn is_blank(byte: &u8) -> bool {
    b" \t\x0b\x0c".contains(byte)
}
