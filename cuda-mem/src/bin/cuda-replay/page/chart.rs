//! Live and held bytes over time.

use super::{MARGIN, WIDTH, bytes, count, key};
use crate::replay::{Outcome, Sample};

const HEIGHT: f64 = 240.0;

/// The axes reach `operations` and `top` bytes. The map's `moment` is marked.
pub(super) fn render(outcome: &Outcome, operations: usize, top: usize, moment: &str) -> String {
    let tick = (top / 6).max(1).next_power_of_two();
    let top = top.max(1).div_ceil(tick).saturating_mul(tick);
    let x = |operation: usize| WIDTH * operation as f64 / operations.max(1) as f64;
    let y = |bytes: usize| HEIGHT * (1.0 - bytes as f64 / top as f64);
    let area = |class: &str, value: fn(&Sample) -> usize| {
        let step = |sample: &Sample| format!("V{:.1}H{:.1}", y(value(sample)), x(sample.end));
        let steps = String::from_iter(outcome.samples.iter().map(step));
        format!("<path class={class} d=\"M0 {HEIGHT}{steps}V{HEIGHT}Z\"/>")
    };

    let mut shapes = area("held", |sample| sample.held)
        + &area("most", |sample| sample.most_live)
        + &area("least", |sample| sample.least_live);
    for level in (0..=top).step_by(tick) {
        let (y, label) = (y(level), bytes(level));
        shapes += &format!(
            "<path class=grid d=\"M0 {y:.1}H{WIDTH}\"/>\
             <text class=left x=-8 y={y:.1}>{label}</text>"
        );
    }
    for operation in (0..=4).map(|quarter| operations * quarter / 4) {
        shapes += &format!(
            "<text class=under x={:.1} y={}>{}</text>",
            x(operation),
            HEIGHT + 18.0,
            count(operation)
        );
    }
    let mark = x(outcome.map.at);
    format!(
        "<p>{}{}{}</p><svg role=img aria-label=\"Live and held bytes over time\" \
         viewBox=\"-{MARGIN} -22 {} {}\">{shapes}\
         <path class=mark d=\"M{mark:.1} -4V{HEIGHT}\"/>\
         <text class=under x={mark:.1} y=-9>{moment}</text>\
         <text class=under x={} y={}>operations</text></svg>",
        key("least", "live"),
        key("most", "live briefly"),
        key("held", "held"),
        WIDTH + MARGIN + 40.0,
        HEIGHT + 64.0,
        WIDTH / 2.0,
        HEIGHT + 36.0,
    )
}
