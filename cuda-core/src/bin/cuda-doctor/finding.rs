//! The outcome of one check, which can be printed as text or as JSON.

use std::fmt;

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Ok,
    /// Something is missing that only some programs need.
    Warning,
    Failed,
    /// The check could not run, because one that it depends on has failed.
    Skipped,
}

pub(crate) struct Finding {
    check: String,
    pub(crate) status: Status,
    message: String,
    /// What the message says, as a JSON object for programs to read.
    facts: Value,
}

impl Status {
    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

impl Finding {
    pub(crate) fn new(check: &str, status: Status, message: impl ToString) -> Self {
        Self { check: check.into(), status, message: message.to_string(), facts: json!({}) }
    }

    /// A check that could not run without `needs`.
    pub(crate) fn skipped(check: &str, needs: &str) -> Self {
        Self::new(check, Status::Skipped, format!("needs {needs}"))
    }

    pub(crate) fn with_facts(self, facts: Value) -> Self {
        Self { facts, ..self }
    }

    pub(crate) fn to_json(&self) -> Value {
        let Self { check, status, message, facts } = self;
        json!({ "check": check, "status": status.word(), "message": message, "facts": facts })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = format!("{:8} {:17} ", self.status.word(), self.check);
        let indent = format!("\n{:1$}", "", head.len());
        writeln!(f, "{head}{}", self.message.replace('\n', &indent))
    }
}
