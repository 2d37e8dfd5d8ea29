//! Splits PTX into tokens.

/// The words and single punctuation marks of `ptx`, leaving out comments and strings.
pub fn tokens(mut ptx: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            ptx = ptx.trim_start();
            let skipped =
                [("//", "\n"), ("/*", "*/"), ("\"", "\"")].iter().find_map(|(from, to)| {
                    Some(ptx.strip_prefix(from)?.split_once(to).map_or("", |(_, rest)| rest))
                });
            let Some(rest) = skipped else { break };
            ptx = rest;
        }
        let is_in_word = |c: char| c.is_alphanumeric() || "_$%".contains(c);
        let first = ptx.chars().next()?;
        let rest = &ptx[first.len_utf8()..];
        let rest = if first == '.' || is_in_word(first) {
            rest.trim_start_matches(is_in_word)
        } else {
            rest
        };
        let token = &ptx[..ptx.len() - rest.len()];
        ptx = rest;
        Some(token)
    })
}
