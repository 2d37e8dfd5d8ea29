//! The outcome of one check, for people and for programs.

use std::fmt;

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Ok,
    Warning,
    Failed,
    /// What it needs has failed.
    Skipped,
}

pub(crate) struct Finding {
    check: String,
    pub(crate) status: Status,
    message: String,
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

    /// Adds what the message says, as an object.
    pub(crate) fn with(self, facts: Value) -> Self {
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
