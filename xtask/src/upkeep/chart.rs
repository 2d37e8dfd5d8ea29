//! `cargo xtask chart`: draws the bar charts of `docs/performance.svg` from the saved figures.

use anyhow::{Context, Result, ensure};
use html_escape::encode_text;
use serde_json::Value;

use super::{files, generated};
use crate::command::root;
use crate::options::Check;

#[derive(Clone, Copy)]
struct Unit {
    symbol: &'static str,
    nanoseconds: f64,
}

const NS: Unit = Unit { symbol: "ns", nanoseconds: 1.0 };
const US: Unit = Unit { symbol: "µs", nanoseconds: 1e3 };
const MS: Unit = Unit { symbol: "ms", nanoseconds: 1e6 };

/// One bar chart, with a bar for each library that ran the benchmark.
struct Panel {
    /// The benchmark's name in `docs/performance.json`.
    benchmark: &'static str,
    title: &'static str,
    unit: Unit,
}

const PANELS: [Panel; 6] = [
    Panel { benchmark: "launch", title: "Launch a kernel", unit: US },
    Panel { benchmark: "allocate-launch-drop", title: "Allocate, launch and drop", unit: US },
    Panel {
        benchmark: "log gpt2-train",
        title: "Allocate or free, as GPT-2's training does",
        unit: NS,
    },
    Panel {
        benchmark: "log columnar-8-streams",
        title: "Allocate or free, on eight streams",
        unit: NS,
    },
    Panel {
        benchmark: "graph-steps",
        title: "A step of 100 kernels whose arguments change",
        unit: US,
    },
    Panel { benchmark: "copy-1GiB, from_slice", title: "Upload 1 GiB from a slice", unit: MS },
];

const COLUMNS: usize = 2;

// These lengths are in pixels.
const PANEL_WIDTH: usize = 460;
const NAME_WIDTH: usize = 200;
const MAX_BAR_LENGTH: f64 = 190.0;
const LINE_HEIGHT: usize = 19;

const STYLE: &str = "text{font:12px sans-serif;fill:#222}.title{font-weight:bold;font-size:13px}\
    .name{text-anchor:end}.peer{fill:#a9b1ba}.ours{fill:#1a6fc4}";

pub(super) fn run(check: Check) -> Result<()> {
    let figures = files::read(&root().join("docs/performance.json"))?;
    let chart = draw(&figures)
        .context("docs/performance.json is not from a complete `run bench --json`")?;
    generated::update_or_check(
        "chart",
        [("docs/performance.svg".into(), chart)].into(),
        None,
        check,
    )
}

fn draw(json: &str) -> Result<String> {
    let figures: Value = json.parse()?;
    let gpu = encode_text(figures["gpu"].as_str().context("it names no GPU")?);
    let mut body = format!(
        "<text x='12' y='20'>Median times on an {gpu}, unless a title names another card. \
         Shorter is better.</text>\n"
    );
    let mut top = 2 * LINE_HEIGHT;
    for row in PANELS.chunks(COLUMNS) {
        let mut most_bars = 0;
        for (column, panel) in row.iter().enumerate() {
            let bars = panel.bars(&figures);
            ensure!(!bars.is_empty(), "it has no times for `{}`", panel.benchmark);
            let left = column * PANEL_WIDTH;
            let svg = panel.draw(&bars, panel.other_gpu(&figures));
            body += &format!("<g transform='translate({left} {top})'>\n{svg}</g>\n");
            most_bars = most_bars.max(bars.len());
        }
        // One more line holds the title, and one is blank.
        top += (most_bars + 2) * LINE_HEIGHT;
    }
    Ok(format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{top}' viewBox='0 0 {0} {top}'>\n\
         <style>{STYLE}</style>\n<rect width='100%' height='100%' fill='#fff'/>\n{body}</svg>\n",
        COLUMNS * PANEL_WIDTH
    ))
}

impl Panel {
    /// The benchmark's rows in `figures`.
    fn rows<'a>(&self, figures: &'a Value) -> impl Iterator<Item = &'a Value> {
        let benchmark = self.benchmark;
        [("rows", "contest"), ("allocators", "work")].into_iter().flat_map(move |(table, key)| {
            let rows = figures[table].as_array().into_iter().flatten();
            rows.filter(move |row| row[key] == benchmark)
        })
    }

    /// The name of each library that ran the benchmark, with its time in the panel's unit.
    fn bars<'a>(&self, figures: &'a Value) -> Vec<(&'a str, f64)> {
        let bar = |row: &'a Value| {
            Some((row["contestant"].as_str()?, row["median_ns"].as_f64()? / self.unit.nanoseconds))
        };
        self.rows(figures).filter_map(bar).collect()
    }

    /// The card that the benchmark's rows name, as they do if they were copied from another run.
    fn other_gpu<'a>(&self, figures: &'a Value) -> Option<&'a str> {
        self.rows(figures).find_map(|row| row["gpu"].as_str())
    }

    fn draw(&self, bars: &[(&str, f64)], other_gpu: Option<&str>) -> String {
        let longest = bars.iter().map(|&(_, time)| time).fold(f64::MIN_POSITIVE, f64::max);
        let card = other_gpu.map(|gpu| format!(" ({})", encode_text(gpu))).unwrap_or_default();
        let title = format!("{}, in {}{card}", encode_text(self.title), self.unit.symbol);
        let mut svg = format!("<text class='title' x='12' y='14'>{title}</text>\n");
        for (index, &(name, time)) in bars.iter().enumerate() {
            let class = if name.starts_with("cuda-core") { "ours" } else { "peer" };
            let name = encode_text(name);
            let top = (index + 1) * LINE_HEIGHT + 4;
            let baseline = top + 11;
            let length = MAX_BAR_LENGTH * time / longest;
            let name_end = NAME_WIDTH - 6;
            let time_start = NAME_WIDTH as f64 + length + 5.0;
            let decimals = if time < 10.0 { 2 } else { 0 };
            svg += &format!(
                "<text class='name' x='{name_end}' y='{baseline}'>{name}</text>\
                 <rect class='{class}' x='{NAME_WIDTH}' y='{top}' width='{length:.1}' height='14'/>\
                 <text x='{time_start:.1}' y='{baseline}'>{time:.decimals$}</text>\n"
            );
        }
        svg
    }
}
