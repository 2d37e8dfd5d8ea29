//! `cargo xtask chart`.

use std::fs;

use serde_json::Value;

use crate::workspace::{Workspace, real_workspace};

const FIGURES: &str = "docs/performance.json";

fn figures() -> Value {
    fs::read_to_string(real_workspace().join(FIGURES)).unwrap().parse().unwrap()
}

#[test]
fn bars_follow_the_figures() {
    let workspace = Workspace::new();
    let mut figures = figures();
    workspace.write(FIGURES, &figures.to_string());
    workspace.passes("chart", &[]);
    workspace.passes("chart --check", &[]);

    for (row, time) in [(0, 2e6), (1, 1e6)] {
        assert_eq!(figures["rows"][row]["contest"], "launch");
        figures["rows"][row]["median_ns"] = time.into();
    }
    figures["rows"][1]["contestant"] = "<half>".into();
    workspace.write(FIGURES, &figures.to_string());
    workspace.fails("chart --check", &["run `cargo xtask chart`"]);
    workspace.passes("chart", &[]);
    let chart = workspace.read("docs/performance.svg");
    let bar = chart.lines().find(|line| line.contains("&lt;half&gt;")).unwrap();
    assert!(bar.contains("width='95.0'") && bar.ends_with(">1000</text>"), "{bar}");
}

#[test]
fn a_title_names_the_card_of_rows_from_another_run() {
    let workspace = Workspace::new();
    let mut figures = figures();
    figures["rows"][0]["gpu"] = "another GPU".into();
    workspace.write(FIGURES, &figures.to_string());
    workspace.passes("chart", &[]);
    let chart = workspace.read("docs/performance.svg");
    assert!(chart.contains(">Launch a kernel, in µs (another GPU)<"), "{chart}");
    assert_eq!(chart.matches("another GPU").count(), 1);
}

#[test]
fn figures_that_are_missing_or_damaged_are_an_error() {
    let workspace = Workspace::new();
    let mut figures = figures();
    workspace.fails("chart", &["reading", FIGURES]);
    workspace.write(FIGURES, "{");
    workspace.fails("chart", &["not from a complete"]);
    figures["allocators"] = Value::Null;
    workspace.write(FIGURES, &figures.to_string());
    workspace.fails("chart", &["no times for `log gpt2-train`"]);
}
