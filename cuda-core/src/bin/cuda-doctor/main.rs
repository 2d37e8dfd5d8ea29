//! Says whether this machine can compile and run kernels, and if not, what to install.

// The result of one check, and how it is printed.
mod finding;

// The checks.
mod checks;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use serde_json::json;

use crate::finding::{Finding, Status};

/// Shows which CUDA driver, NVRTC and headers a program would get, and whether they fit together.
/// Then compiles and launches a small kernel on each device.
///
/// Exits with 1 if any check fails. A warning is for something that only some programs need.
#[derive(Parser)]
#[command(name = "cuda-doctor", version)]
struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let findings = checks::all();
    let failures = findings.iter().filter(|finding| finding.status == Status::Failed).count();
    let report = if options.json {
        let checks = Vec::from_iter(findings.iter().map(Finding::to_json));
        format!("{:#}", json!({ "ok": failures == 0, "checks": checks }))
    } else {
        let verdict = match failures {
            0 => "Kernels compile and run.".into(),
            _ => format!("{failures} of {} checks failed.", findings.len()),
        };
        format!("{}\n{verdict}", String::from_iter(findings.iter().map(Finding::to_string)))
    };
    match writeln!(io::stdout(), "{report}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("cuda-doctor: {error}");
            ExitCode::FAILURE
        }
        _ if failures > 0 => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    }
}
