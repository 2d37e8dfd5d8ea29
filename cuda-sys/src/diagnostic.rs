//! Parses the logs of the compiler, the assembler and the linker into [`Diagnostic`]s.

use std::{fmt, iter};

/// How serious a [`Diagnostic`] is. A more serious severity compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// A remark, a requested report, or more information about the previous diagnostic.
    Note,
    /// The code is suspicious, but was accepted.
    Warning,
    /// The code was rejected.
    Error,
}

/// One message from the compiler, the assembler or the linker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    location: Option<Location>,
    severity: Severity,
    number: Option<u32>,
    message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Location {
    file: String,
    line: u32,
}

impl Diagnostic {
    /// Returns the file that the message is about, if it names one.
    pub fn file(&self) -> Option<&str> {
        Some(&self.location.as_ref()?.file)
    }

    /// Returns the line in that file, counted from 1.
    pub fn line(&self) -> Option<u32> {
        Some(self.location.as_ref()?.line)
    }

    /// Returns how serious the message is.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// Returns the number with which the diagnostic can be suppressed or turned into an error, if
    /// the compiler gave one.
    pub fn number(&self) -> Option<u32> {
        self.number
    }

    /// Returns the text of the message, without the quoted source. Any details follow on further
    /// lines.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Location { file, line }) = &self.location {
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

/// The words with which NVIDIA's tools label a message.
const SEVERITIES: [(&str, Severity); 6] = [
    ("error", Severity::Error),
    ("fatal", Severity::Error),
    ("warning", Severity::Warning),
    ("remark", Severity::Note),
    ("note", Severity::Note),
    ("info", Severity::Note),
];

/// Extracts the diagnostics from `log`, and ignores any other lines.
pub(crate) fn parse(log: &str) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::<Diagnostic>::new();
    let mut lines = log.lines().peekable();
    while let Some(line) = lines.next() {
        // Skip a line of quoted source, together with the caret below it.
        if lines.next_if(|next| next.trim() == "^").is_some() {
            continue;
        }
        match (continuation(line), diagnostics.last_mut()) {
            (Some(detail), Some(last)) => last.message += &format!("\n{}", detail.trim()),
            _ => diagnostics.extend(parse_line(line)),
        }
    }
    diagnostics
}

/// Returns the text of `line` if it continues the previous message. The compiler indents such a
/// line, and the assembler starts it with `ptxas`, spaces and a dot.
fn continuation(line: &str) -> Option<&str> {
    match line.strip_prefix("ptxas  ") {
        Some(rest) => rest.trim_start().strip_prefix('.'),
        None => line.starts_with("  ").then_some(line),
    }
}

fn parse_line(line: &str) -> Option<Diagnostic> {
    let is_summary = line.contains(" detected in the compilation of \"");
    if is_summary || line.starts_with("Remark: The warnings can be suppressed") {
        return None;
    }
    // This is the format of nvJitLink's own errors.
    if let Some(rest) = line.strip_prefix("ERROR")
        && rest.starts_with([' ', ':'])
    {
        let message = rest.trim_start_matches([' ', ':']).into();
        return Some(Diagnostic {
            location: None,
            severity: Severity::Error,
            number: None,
            message,
        });
    }
    // A file name can contain anything, even `error:`. So try each word as the severity, and prefer
    // the first result that has a location.
    let word_starts = iter::once(0).chain(line.match_indices(' ').map(|(space, _)| space + 1));
    word_starts
        .filter_map(|start| parse_from_severity(&line[..start], &line[start..]))
        .min_by_key(|diagnostic| diagnostic.location.is_none())
}

/// Parses a line that is split before its severity, so that `rest` looks like
/// `warning #177-D: message`.
fn parse_from_severity(prefix: &str, rest: &str) -> Option<Diagnostic> {
    let (label, message) = rest.split_once(':')?;
    let (word, number) = match label.split_once(" #") {
        Some((word, number)) => (word, Some(number.trim_end_matches("-D").parse().ok()?)),
        None => (label.trim_end(), None),
    };
    let &(_, severity) = SEVERITIES.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))?;
    let message = message.trim();
    let (location, message) = match split_optimiser_location(message) {
        Some((location, message)) if prefix.is_empty() => (Some(location), message),
        _ => (parse_location(prefix), message),
    };
    Some(Diagnostic { location, severity, number, message: message.into() })
}

/// Parses the compiler's `file(3): ` or the assembler's `ptxas file, line 3; `.
fn parse_location(prefix: &str) -> Option<Location> {
    let prefix = prefix.trim_end_matches("catastrophic ").trim_end_matches("internal ");
    let (file, line) = match prefix.strip_suffix("): ") {
        Some(location) => location.rsplit_once('(')?,
        None => prefix.strip_prefix("ptxas ")?.strip_suffix("; ")?.rsplit_once(", line ")?,
    };
    Some(Location { file: file.into(), line: line.parse().ok()? })
}

/// Splits `file:3:54: message`, which the optimiser prints after the severity.
fn split_optimiser_location(text: &str) -> Option<(Location, &str)> {
    let (location, message) = text.split_once(": ")?;
    let (file_and_line, column) = location.rsplit_once(':')?;
    let (file, line) = file_and_line.rsplit_once(':')?;
    column.parse::<u32>().ok()?;
    Some((Location { file: file.into(), line: line.parse().ok()? }, message))
}
