//! `cargo xtask chart`.

use anyhow::{Context, Result, ensure};
use html_escape::encode_text;
use serde_json::Value;

use super::{files, generated};
use crate::Check;
use crate::command::root;

/// The contests that are drawn, each with its title, and its unit by name and in nanoseconds.
const PANELS: [(&str, &str, &str, f64); 6] = [
    ("launch", "Launch a kernel", "µs", 1e3),
    ("allocate-launch-drop", "Allocate, launch and drop", "µs", 1e3),
    ("log gpt2-train", "Allocate or free, as GPT-2's training does", "ns", 1.0),
    ("log columnar-8-streams", "Allocate or free, on eight streams", "ns", 1.0),
    ("graph-steps", "A step of 100 kernels whose arguments change", "µs", 1e3),
    ("copy-1GiB, from_slice", "Upload 1 GiB from a slice", "ms", 1e6),
];

/// In pixels: a panel's width, its column of names, its longest bar, and a line's height.
const WIDTH: usize = 460;
const NAMES: usize = 200;
const BAR: f64 = 190.0;
const LINE: usize = 19;

const STYLE: &str = "text{font:12px sans-serif;fill:#222}.title{font-weight:bold;font-size:13px}\
    .name{text-anchor:end}.peer{fill:#a9b1ba}.ours{fill:#1a6fc4}";

pub(super) fn run(check: Check) -> Result<()> {
    let figures = files::read(&root().join("docs/performance.json"))?;
    let chart = figures.parse().map_err(anyhow::Error::from).and_then(|figures| draw(&figures));
    let chart = chart.context("docs/performance.json is not from a whole `run bench --json`")?;
    generated::settle("chart", [("docs/performance.svg".into(), chart)].into(), None, check)
}

fn draw(figures: &Value) -> Result<String> {
    let gpu = encode_text(figures["gpu"].as_str().context("it names no GPU")?);
    let mut body =
        format!("<text x='12' y='20'>Median times on an {gpu}. Shorter is better.</text>\n");
    let mut top = 2 * LINE;
    for pair in PANELS.chunks(2) {
        let mut lines = 0;
        for (column, &(contest, title, unit, nanoseconds)) in pair.iter().enumerate() {
            let bars =
                Vec::from_iter(times(figures, contest).map(|(who, t)| (who, t / nanoseconds)));
            ensure!(!bars.is_empty(), "it has no times for `{contest}`");
            let panel = panel(&format!("{title}, in {unit}"), &bars);
            body += &format!("<g transform='translate({} {top})'>\n{panel}</g>\n", column * WIDTH);
            lines = lines.max(bars.len());
        }
        top += (lines + 2) * LINE;
    }
    Ok(format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{top}' viewBox='0 0 {0} {top}'>\n\
         <style>{STYLE}</style>\n<rect width='100%' height='100%' fill='#fff'/>\n{body}</svg>\n",
        2 * WIDTH
    ))
}

/// Every contestant that has a time in `contest`.
fn times<'a>(figures: &'a Value, contest: &str) -> impl Iterator<Item = (&'a str, f64)> {
    let rows = ["rows", "allocators"].into_iter().filter_map(|table| figures[table].as_array());
    let rows =
        rows.flatten().filter(move |row| row["contest"] == contest || row["work"] == contest);
    rows.filter_map(|row| Some((row["contestant"].as_str()?, row["median_ns"].as_f64()?)))
}

fn panel(title: &str, bars: &[(&str, f64)]) -> String {
    let longest = bars.iter().map(|&(_, time)| time).fold(f64::MIN_POSITIVE, f64::max);
    let mut text = format!("<text class='title' x='12' y='14'>{}</text>\n", encode_text(title));
    for (index, &(name, time)) in bars.iter().enumerate() {
        let class = if name.starts_with("cuda-core") { "ours" } else { "peer" };
        let (name, y, length) = (encode_text(name), (index + 1) * LINE + 4, BAR * time / longest);
        let (left, right, base) = (NAMES - 6, NAMES as f64 + length + 5.0, y + 11);
        let decimals = if time < 10.0 { 2 } else { 0 };
        text += &format!(
            "<text class='name' x='{left}' y='{base}'>{name}</text>\
             <rect class='{class}' x='{NAMES}' y='{y}' width='{length:.1}' height='14'/>\
             <text x='{right:.1}' y='{base}'>{time:.decimals$}</text>\n"
        );
    }
    text
}
