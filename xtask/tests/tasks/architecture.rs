//! Checks that `docs/architecture.md` describes the code as it is.

use std::fs;

use crate::workspace::real_workspace;

fn read(path: &str) -> String {
    fs::read_to_string(real_workspace().join(path)).unwrap()
}

/// Everything in `text` that is in code font.
fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .filter(|line| !line.starts_with("```"))
        .flat_map(|line| line.split('`').skip(1).step_by(2))
}

fn is_rank(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_ascii_uppercase() || letter == '_')
}

#[test]
fn every_source_file_that_it_names_exists() {
    let page = read("docs/architecture.md");
    let paths: Vec<_> = code_spans(&page).filter(|span| span.contains("/src/")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        assert!(real_workspace().join(path).exists(), "{path} does not exist");
    }
}

#[test]
fn its_table_has_every_lock_in_the_order_of_the_ranks() {
    let source = read("cuda-sys/src/lock/rank.rs");
    let ranks = source.lines().filter_map(|line| line.trim().strip_suffix(','));
    let ranks: Vec<_> = ranks.filter(|name| is_rank(name)).collect();
    assert!(!ranks.is_empty());

    let page = read("docs/architecture.md");
    let listed: Vec<_> = code_spans(&page).filter(|span| is_rank(span)).collect();
    assert_eq!(listed, ranks);
}
