//! The pool beside RMM, PyTorch and the driver's pool, on the same operations.

mod contestants;
mod device;
#[path = "../../../tests/support/logs.rs"]
mod logs;
mod race;
mod solo;
mod works;

pub(crate) use device::{copy_speed, independent_streams};

use crate::contest::quartiles;
use crate::{Arena, Result};

/// One contestant's figures on one work.
pub(crate) struct Row {
    work: String,
    contestant: &'static str,
    /// The median time of an allocation or a free.
    nanoseconds: Option<f64>,
    /// Peak held over peak live.
    footprint: Option<f64>,
    /// The median of its time over ours in the turn that followed.
    lead: Option<f64>,
    note: String,
}

pub(crate) fn run(arena: &Arena, is_picked: &dyn Fn(&str) -> bool) -> Result<Vec<Row>> {
    // They outlive every allocator, since some peers use a stream until they are destroyed.
    let streams = Vec::from_iter((0..=works::MOST_STREAMS).map(|_| arena.device.new_stream()));
    let streams = streams.into_iter().collect::<cuda_core::Result<Vec<_>>>()?;
    let (mut rows, mut shims) = (Vec::new(), None);
    for work in works::all()?.iter().filter(|work| is_picked(&work.name)) {
        let shims = shims.get_or_insert_with(contestants::Shims::load);
        rows.extend(race::run(arena, shims, &streams, work)?);
    }
    rows.extend(solo::run(&arena.device, &streams, is_picked)?);
    Ok(rows)
}

fn median(values: Vec<f64>) -> Option<f64> {
    quartiles(values.into_iter()).map(|quartiles| quartiles[1])
}

impl Row {
    fn new(work: &str, contestant: &'static str) -> Self {
        let (nanoseconds, footprint, lead, note) = Default::default();
        Self { work: work.into(), contestant, nanoseconds, footprint, lead, note }
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "work": self.work,
            "contestant": self.contestant,
            "median_ns": self.nanoseconds,
            "held_over_live": self.footprint,
            "time_over_ours": self.lead,
            "note": self.note,
        })
    }
}

/// One line for each work.
pub(crate) fn print(rows: &[Row]) {
    println!(
        "\nns for an allocation or a free / peak held over peak live, and our lead over the best"
    );
    println!("{:34}{}", "work", contestants::NAMES.map(|name| format!("{name:>15}")).concat());
    for rows in rows.chunk_by(|a, b| a.work == b.work) {
        let cell = |name| {
            let row = rows.iter().find(|row| row.contestant == name);
            let time = row.and_then(|row| row.nanoseconds).map(|time| format!("{time:.0}"));
            let held = row.and_then(|row| row.footprint).map(|ratio| format!("/{ratio:.3}"));
            format!("{:>9}{:6}", time.unwrap_or("-".into()), held.unwrap_or_default())
        };
        let lead = rows.iter().filter_map(|row| row.lead).reduce(f64::min);
        let lead = lead.map(|lead| format!("  {lead:.1}x"));
        let notes = rows.iter().filter(|row| !row.note.is_empty());
        let notes =
            String::from_iter(notes.map(|row| format!("  {}: {}", row.contestant, row.note)));
        let cells = contestants::NAMES.map(cell).concat();
        println!("{:34}{cells}{}{notes}", rows[0].work, lead.unwrap_or_default());
    }
}
