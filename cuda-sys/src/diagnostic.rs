//! The logs of the compiler, the assembler and the linker, as data.

use std::fmt;

/// How serious a [`Diagnostic`] is. More serious compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// A remark, a report that was asked for, or more about the diagnostic before it.
    Note,
    /// The code is suspect.
    Warning,
    /// The code was refused.
    Error,
}

/// One message of the compiler, the assembler or the linker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    place: Option<(String, u32)>,
    severity: Severity,
    number: Option<u32>,
    message: String,
}

impl Diagnostic {
    /// The file that it is about, if any.
    pub fn file(&self) -> Option<&str> {
        self.place.as_ref().map(|(file, _)| file.as_str())
    }

    /// The line of that file, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.place.as_ref().map(|&(_, line)| line)
    }

    /// How serious it is.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The number by which it can be suppressed or made an error, if the compiler gave one.
    pub fn number(&self) -> Option<u32> {
        self.number
    }

    /// What it says, without the quoted source. Details follow on further lines.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((file, line)) = &self.place {
            write!(f, "{file}({line}): ")?;
        }
        let severity = match self.severity {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        write!(f, "{severity}: {}", self.message)
    }
}

const SEVERITIES: [(&str, Severity); 6] = [
    ("error", Severity::Error),
    ("fatal", Severity::Error),
    ("warning", Severity::Warning),
    ("remark", Severity::Note),
    ("note", Severity::Note),
    ("info", Severity::Note),
];

pub(crate) fn parse(log: &str) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::<Diagnostic>::new();
    let mut lines = log.lines().peekable();
    while let Some(line) = lines.next() {
        if lines.next_if(|next| next.trim() == "^").is_some() {
            continue;
        }
        let detail = match line.strip_prefix("ptxas  ") {
            Some(more) => more.trim_start().strip_prefix('.'),
            None => line.starts_with("  ").then_some(line),
        };
        match (detail, diagnostics.last_mut()) {
            (Some(detail), Some(last)) => last.message += &format!("\n{}", detail.trim()),
            _ => diagnostics.extend(parse_line(line)),
        }
    }
    diagnostics
}

fn parse_line(line: &str) -> Option<Diagnostic> {
    let is_tally = line.contains(" detected in the compilation of \"");
    if is_tally || line.starts_with("Remark: The warnings can be suppressed") {
        return None;
    }
    // The linker's own.
    if let Some(rest) = line.strip_prefix("ERROR").filter(|rest| rest.starts_with([' ', ':'])) {
        let message = rest.trim_start_matches([' ', ':']).into();
        return Some(Diagnostic { place: None, severity: Severity::Error, number: None, message });
    }
    // A file's name can hold anything, so a reading that has a place beats an earlier one.
    let words = [0].into_iter().chain(line.match_indices(' ').map(|(at, _)| at + 1));
    words.filter_map(|at| read(&line[..at], &line[at..])).min_by_key(|found| found.place.is_none())
}

/// Reads `rest` as in `warning #177-D: message`.
fn read(before: &str, rest: &str) -> Option<Diagnostic> {
    let (label, message) = rest.split_once(':')?;
    let (word, number) = match label.split_once(" #") {
        Some((word, number)) => (word, Some(number.trim_end_matches("-D").parse().ok()?)),
        None => (label.trim_end(), None),
    };
    let &(_, severity) = SEVERITIES.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))?;
    let message = message.trim();
    let (place, message) = match optimiser_place(message).filter(|_| before.is_empty()) {
        Some((place, message)) => (Some(place), message),
        None => (place(before), message),
    };
    let place = place.map(|(file, line)| (file.into(), line));
    Some(Diagnostic { place, severity, number, message: message.into() })
}

/// From the compiler's `file(3): ` or the assembler's `ptxas file, line 3; `.
fn place(before: &str) -> Option<(&str, u32)> {
    let before = before.trim_end_matches("catastrophic ").trim_end_matches("internal ");
    let (file, line) = match before.strip_suffix("): ") {
        Some(place) => place.rsplit_once('(')?,
        None => before.strip_prefix("ptxas ")?.strip_suffix("; ")?.rsplit_once(", line ")?,
    };
    Some((file, line.parse().ok()?))
}

/// From `file:3:54: message`.
fn optimiser_place(text: &str) -> Option<((&str, u32), &str)> {
    let (place, message) = text.split_once(": ")?;
    let (place, column) = place.rsplit_once(':')?;
    let (file, line) = place.rsplit_once(':')?;
    column.parse::<u32>().ok()?;
    Some(((file, line.parse().ok()?), message))
}
