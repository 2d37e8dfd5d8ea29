//! The page that `--html` writes. It is a single file, which has no script and loads nothing.

mod chart;
mod common;
mod map;

use cuda_driver::Device;
use cuda_mem::AllocationLog;
use html_escape::encode_safe as escaped;

use self::common::{bytes, count};
use crate::replay::Outcome;

/// Returns the page for the log called `name`, with a table row and a section for each outcome.
pub(crate) fn render(
    name: &str,
    log: &AllocationLog,
    device: &Device,
    outcomes: &[Outcome],
) -> String {
    let name = escaped(name);
    let device = escaped(&device.properties().name);
    let title = log.title().map_or_else(String::new, |title| format!("<p>{}</p>", escaped(title)));
    let operations = log.operations().len();
    let streams = log.streams();
    let on_streams =
        if streams == 1 { "one stream".into() } else { format!("{} streams", count(streams)) };
    // All charts have the same scale, so that the resources can be compared.
    let max_bytes =
        outcomes.iter().map(|outcome| outcome.peak_held.max(outcome.peak_live)).max().unwrap_or(0);
    let rows = String::from_iter(outcomes.iter().map(table_row));
    let sections =
        String::from_iter(outcomes.iter().map(|outcome| section(outcome, operations, max_bytes)));
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Memory of {name}</title><style>{}</style></head><body>
<h1>Memory of {name}</h1>{title}<p>{} operations on {on_streams}, replayed on {device}.</p>
<table><tr><th>resource<th>operations<th>ns each<th>peak live<th>peak held<th>held / live</tr>
{rows}</table>
{sections}</body></html>
"#,
        include_str!("style.css"),
        count(operations),
    )
}

fn table_row(outcome: &Outcome) -> String {
    format!(
        "<tr><td>{}{}<td>{}<td>{:.0}<td>{}<td>{}<td>{:.3}</tr>",
        outcome.resource,
        if outcome.failure.is_some() { " <b class=failure>failed</b>" } else { "" },
        count(outcome.operations),
        outcome.nanoseconds_each(),
        bytes(outcome.peak_live),
        bytes(outcome.peak_held),
        outcome.overhead(),
    )
}

fn section(outcome: &Outcome, operations: usize, max_bytes: usize) -> String {
    let (moment, failure) = match &outcome.failure {
        Some(failure) => {
            ("failure", format!("<p class=failure>Failed at {}</p>", escaped(failure)))
        }
        None => ("peak", String::new()),
    };
    format!(
        "<h2>{}</h2>{failure}\n<h3>Bytes over time</h3>{}\n<h3>Addresses at the {moment}</h3>{}\n",
        outcome.resource,
        chart::render(outcome, operations, max_bytes, moment),
        map::render(&outcome.snapshot),
    )
}
