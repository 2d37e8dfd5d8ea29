//! The results of the allocators' benchmarks, as a table and as JSON.

use super::contestants::NAMES;

/// One contestant's result on one workload.
#[derive(Default)]
pub(crate) struct Row {
    pub(super) workload: String,
    pub(super) contestant: &'static str,
    /// The median time of one allocation or one free.
    pub(super) nanoseconds: Option<f64>,
    /// The peak of the bytes that the allocator held, divided by the peak of the bytes in use.
    pub(super) footprint: Option<f64>,
    /// The median of a peer's time divided by our pool's time in the pass that followed.
    pub(super) time_over_ours: Option<f64>,
    /// Further figures, or the reason why the contestant has none.
    pub(super) note: String,
}

impl Row {
    /// Returns a row with no figures.
    pub(super) fn new(workload: &str, contestant: &'static str) -> Self {
        Self { workload: workload.into(), contestant, ..Self::default() }
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "work": self.workload,
            "contestant": self.contestant,
            "median_ns": self.nanoseconds,
            "held_over_live": self.footprint,
            "time_over_ours": self.time_over_ours,
            "note": self.note,
        })
    }
}

/// Prints a table with a line for each workload and a column for each contestant.
pub(crate) fn print(rows: &[Row]) {
    println!(
        "\nns for an allocation or a free / peak held over peak live, and our lead over the best"
    );
    println!("{:34}{}", "work", NAMES.map(|name| format!("{name:>15}")).concat());
    for rows in rows.chunk_by(|a, b| a.workload == b.workload) {
        print!("{:34}", rows[0].workload);
        for name in NAMES {
            let row = rows.iter().find(|row| row.contestant == name);
            let time = row.and_then(|row| row.nanoseconds).map(|time| format!("{time:.0}"));
            let footprint = row.and_then(|row| row.footprint).map(|ratio| format!("/{ratio:.3}"));
            print!("{:>9}{:6}", time.unwrap_or("-".into()), footprint.unwrap_or_default());
        }
        if let Some(lead) = rows.iter().filter_map(|row| row.time_over_ours).reduce(f64::min) {
            print!("  {lead:.1}x");
        }
        for row in rows.iter().filter(|row| !row.note.is_empty()) {
            print!("  {}: {}", row.contestant, row.note);
        }
        println!();
    }
}
