//! Replays an allocation log on chosen resources, and says what that cost.

mod page;
mod progress;
mod replay;
mod subject;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use cuda_driver::Device;
use cuda_mem::{AllocationLog, Error, ErrorKind, Result};
use indicatif::HumanBytes;

use crate::progress::Progress;
use crate::replay::Outcome;
use crate::subject::Resource;

/// Replays an allocation log with its streams, and prints the time per operation, the peak of live
/// bytes and the peak of held bytes.
///
/// Exits with 1 if the log is bad or an allocation fails. With no GPU, name `libcuda_sim.so` in the
/// variable CUDA_CORE_DRIVER.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// A log in RMM's CSV format, or `-` for standard input
    log: PathBuf,
    /// What to replay it on. Give several to compare them
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "pool")]
    resource: Vec<Resource>,
    /// The most that a resource may hold, as in `1073741824` or `1GiB`
    #[arg(long, value_name = "BYTES", value_parser = |text: &str| parse_size::parse_size(text))]
    limit: Option<u64>,
    /// The device's ordinal
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
    /// Print a line of JSON for each resource
    #[arg(long)]
    json: bool,
    /// Write a page with memory over time and the address map at the peak
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("cuda-replay: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Says whether every allocation succeeded.
fn run(options: &Options) -> Result<bool> {
    let path = Some(&*options.log).filter(|&path| path != Path::new("-"));
    let name = path.map_or("standard input".into(), |path| path.display().to_string());
    if options.html.as_ref().is_some_and(|page| is_same_file(page, &options.log)) {
        return Err(Error::new(ErrorKind::InvalidArgument, "the page would overwrite the log"));
    }
    let log = read(path).map_err(|error| error.context(name.clone()))?;
    let device = Device::open(options.device)?;

    let mut outcomes = Vec::new();
    for &resource in &options.resource {
        let subject = resource.create(&device, options.limit.map(|limit| limit as usize))?;
        let outcome = replay::run(&log, &device, resource, &subject)?;
        let report =
            if options.json { as_json(&outcome, &log, &device) } else { as_text(&outcome) };
        writeln!(io::stdout(), "{report}")?;
        if let Some(failure) = &outcome.failure {
            eprintln!("cuda-replay: {name}: {resource} failed at {failure}");
        }
        outcomes.push(outcome);
    }
    if let Some(path) = &options.html {
        let written = fs::write(path, page::render(&name, &log, &device, &outcomes));
        written
            .map_err(|error| Error::from(error).context(format!("writing {}", path.display())))?;
    }
    Ok(outcomes.iter().all(|outcome| outcome.failure.is_none()))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

fn read(path: Option<&Path>) -> Result<AllocationLog> {
    let Some(file) = path.map(File::open).transpose()? else {
        return AllocationLog::read(io::stdin());
    };
    AllocationLog::read(Progress::reading(&file, file.metadata()?.len()))
}

fn as_text(outcome: &Outcome) -> String {
    let Outcome { resource, operations, peak_live, peak_held, .. } = *outcome;
    let bytes = |count| format!("{} ({count} bytes)", HumanBytes(count as u64));
    format!(
        "{resource}: {operations} operations, {:.0} ns each\n  \
         peak live  {}\n  peak held  {}, {:.3} times that",
        outcome.nanoseconds_each(),
        bytes(peak_live),
        bytes(peak_held),
        outcome.overhead(),
    )
}

fn as_json(outcome: &Outcome, log: &AllocationLog, device: &Device) -> String {
    let report = serde_json::json!({
        "resource": outcome.resource.to_string(),
        "device": device.properties().name,
        "operations": outcome.operations,
        "streams": log.streams(),
        "ns_per_operation": outcome.nanoseconds_each(),
        "peak_live_bytes": outcome.peak_live,
        "peak_held_bytes": outcome.peak_held,
        "failures_in_log": log.failures(),
        "error": outcome.failure,
    });
    report.to_string()
}
