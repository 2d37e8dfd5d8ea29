//! The chart of live and held bytes over time.

use super::common::{FULL_WIDTH, MARGIN, WIDTH, bytes, count, legend_entry};
use crate::replay::{Outcome, Sample};

const HEIGHT: f64 = 240.0;
/// The axis of bytes has about this many grid lines at most.
const GRID_LINES: usize = 6;

/// Returns the chart, with axes that reach `operations` and at least `max_bytes`. The moment of the
/// snapshot is marked with the word `moment`.
pub(super) fn render(
    outcome: &Outcome,
    operations: usize,
    max_bytes: usize,
    moment: &str,
) -> String {
    let grid_step = (max_bytes / GRID_LINES).max(1).next_power_of_two();
    let top = max_bytes.max(1).div_ceil(grid_step).saturating_mul(grid_step);
    let x = |operation: usize| WIDTH * operation as f64 / operations.max(1) as f64;
    let y = |bytes: usize| HEIGHT * (1.0 - bytes as f64 / top as f64);
    let area = |class: &str, value: fn(&Sample) -> usize| {
        let step = |sample: &Sample| format!("V{:.1}H{:.1}", y(value(sample)), x(sample.end));
        let steps = String::from_iter(outcome.samples.iter().map(step));
        format!("<path class={class} d=\"M0 {HEIGHT}{steps}V{HEIGHT}Z\"/>")
    };

    // Each area is drawn over the one before.
    let mut shapes = area("held", |sample| sample.held);
    shapes += &area("most", |sample| sample.max_live);
    shapes += &area("least", |sample| sample.min_live);
    for level in (0..=top).step_by(grid_step) {
        shapes += &format!(
            "<path class=grid d=\"M0 {y:.1}H{WIDTH}\"/>\
             <text class=left x=-8 y={y:.1}>{label}</text>",
            y = y(level),
            label = bytes(level),
        );
    }
    for operation in (0..=4).map(|quarter| operations * quarter / 4) {
        shapes += &format!(
            "<text class=under x={x:.1} y={y}>{label}</text>",
            x = x(operation),
            y = HEIGHT + 18.0,
            label = count(operation),
        );
    }
    let legend = legend_entry("least", "live")
        + &legend_entry("most", "live briefly")
        + &legend_entry("held", "held");
    format!(
        "<p>{legend}</p><svg role=img aria-label=\"Live and held bytes over time\" \
         viewBox=\"-{MARGIN} -22 {FULL_WIDTH} {full_height}\">{shapes}\
         <path class=mark d=\"M{mark_x:.1} -4V{HEIGHT}\"/>\
         <text class=under x={mark_x:.1} y=-9>{moment}</text>\
         <text class=under x={caption_x} y={caption_y}>operations</text></svg>",
        full_height = HEIGHT + 64.0,
        mark_x = x(outcome.snapshot.operations),
        caption_x = WIDTH / 2.0,
        caption_y = HEIGHT + 36.0,
    )
}
