//! The sizes and the formatting that the parts of the page share.

use indicatif::{HumanBytes, HumanCount};

/// The width of the plot in both pictures.
pub(super) const WIDTH: f64 = 960.0;
/// The room for labels to the left of the plot.
pub(super) const MARGIN: f64 = 100.0;
/// The width of a whole picture, which also leaves room on the right for the last label.
pub(super) const FULL_WIDTH: f64 = MARGIN + WIDTH + 40.0;

pub(super) fn bytes(count: usize) -> HumanBytes {
    HumanBytes(count as u64)
}

pub(super) fn count(count: usize) -> HumanCount {
    HumanCount(count as u64)
}

/// Returns an entry of a legend, for the shapes that have this CSS class.
pub(super) fn legend_entry(class: &str, text: &str) -> String {
    format!("<span class=key><i class=\"{class}\"></i>{text}</span>")
}
