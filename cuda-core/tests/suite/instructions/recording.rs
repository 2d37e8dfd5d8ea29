//! Expands patterns, and compares the results of their forms with the recorded digests.

use std::env;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufWriter, Write as _};

use crate::fixture::scramble;

/// Returns every form of `pattern`, with each `(a|b)` replaced by one of its choices.
fn expand_pattern(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('(') else {
        return vec![pattern.replace('/', "|")];
    };
    let (choices, after) = rest.split_once(')').unwrap();
    choices
        .split('|')
        .flat_map(|choice| expand_pattern(&[before, choice, after].concat()))
        .collect()
}

/// Checks each line of `recording`. `run` takes the forms of one line, and returns the results of
/// each form.
pub(super) fn check(recording: &str, mut run: impl FnMut(&[String]) -> Vec<Vec<u64>>) {
    let mut changed = String::new();
    let mut dump =
        env::var_os("INSTRUCTION_VALUES").map(|name| BufWriter::new(File::create(name).unwrap()));
    for line in recording.lines() {
        let (recorded, pattern) = line.split_once(' ').unwrap();
        let forms = expand_pattern(pattern);
        let results = run(&forms);
        let digest = results.iter().flatten().fold(0, |digest, word| scramble(digest ^ word));
        if format!("{digest:016x}") != recorded {
            writeln!(changed, "{digest:016x} {pattern}").unwrap();
        }
        if let Some(file) = &mut dump {
            for (form, values) in forms.iter().zip(&results) {
                writeln!(file, "{form}: {values:x?}").unwrap();
            }
        }
    }
    assert!(changed.is_empty(), "these differ from the recording:\n{changed}");
}
