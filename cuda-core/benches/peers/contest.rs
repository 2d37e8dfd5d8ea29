//! Timing contestants in turns, so that a noisy machine treats them alike.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use cuda_core::Device;

use crate::Result;

/// The name of the contestant whose times go to criterion.
pub(crate) const OURS: &str = "cuda-core";

/// Runs a number of operations, and says how long each took, in nanoseconds.
type Batch<'a> = Box<dyn FnMut() -> Result<f64> + 'a>;

pub(crate) struct Contest<'a> {
    name: &'static str,
    device: &'a Device,
    /// Operations in a contestant's turn.
    batch: u32,
    /// The first is the baseline.
    contestants: Vec<(&'static str, Batch<'a>)>,
}

pub(crate) struct Row {
    contest: &'static str,
    contestant: &'static str,
    rounds: usize,
    /// The median time of one operation.
    nanoseconds: f64,
    /// The quartiles of its time over the baseline's in the same round.
    ratio: [f64; 3],
}

impl<'a> Contest<'a> {
    pub(crate) fn new(name: &'static str, device: &'a Device, batch: u32) -> Self {
        Self { name, device, batch, contestants: Vec::new() }
    }

    /// Enters `operation`. Each turn starts on an idle device, and only the calls are timed.
    pub(crate) fn enter(
        &mut self,
        name: &'static str,
        mut operation: impl FnMut() -> Result<()> + 'a,
    ) {
        let (device, batch) = (self.device, self.batch);
        let turn = move || {
            let start = Instant::now();
            for _ in 0..batch {
                operation()?;
            }
            let elapsed = start.elapsed();
            device.synchronize()?;
            Ok(elapsed.as_secs_f64() * 1e9 / f64::from(batch))
        };
        self.contestants.push((name, Box::new(turn)));
    }

    /// One iteration of criterion's is a round, in which all take a turn in a shuffled order.
    pub(crate) fn run(mut self, criterion: &mut Criterion) -> Vec<Row> {
        let count = self.contestants.len();
        let ours =
            self.contestants.iter().position(|(name, _)| *name == OURS).expect("we take part");
        let (mut rounds, mut order) = (Vec::<Vec<f64>>::new(), Vec::from_iter(0..count));
        let mut random = fastrand::Rng::with_seed(1);
        let mut play = || {
            let mut times = vec![0.0; count];
            random.shuffle(&mut order);
            for &index in &order {
                let (name, turn) = &mut self.contestants[index];
                times[index] = turn().unwrap_or_else(|error| panic!("{name} failed: {error}"));
            }
            rounds.push(times);
            rounds[rounds.len() - 1][ours]
        };
        let mut group = criterion.benchmark_group(self.name);
        group.sampling_mode(SamplingMode::Flat).bench_function(OURS, |bencher| {
            bencher.iter_custom(|n| {
                Duration::from_secs_f64((0..n).map(|_| play()).sum::<f64>() / 1e9)
            });
        });
        group.finish();

        let row = |(index, &(contestant, _))| {
            Some(Row {
                contest: self.name,
                contestant,
                rounds: rounds.len(),
                nanoseconds: quartiles(rounds.iter().map(|times: &Vec<f64>| times[index]))?[1],
                ratio: quartiles(rounds.iter().map(|times| times[index] / times[0]))?,
            })
        };
        self.contestants.iter().enumerate().filter_map(row).collect()
    }
}

/// None if there are no values, as when the contest was filtered out.
pub(crate) fn quartiles(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    (!values.is_empty()).then(|| [1, 2, 3].map(|quarter| values[values.len() * quarter / 4]))
}

impl Row {
    pub(crate) fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "contest": self.contest,
            "contestant": self.contestant,
            "rounds": self.rounds,
            "median_ns": self.nanoseconds,
            "ratio_quartiles": self.ratio,
        })
    }
}

pub(crate) fn print(rows: &[Row]) {
    println!(
        "{:22}{:32}{:>12}{:>8}  {:14}{:>6}",
        "contest", "contestant", "ns", "ratio", "quartiles", "rounds"
    );
    for Row { contest, contestant, rounds, nanoseconds, ratio: [low, ratio, high] } in rows {
        let spread = format!("{low:.3}..{high:.3}");
        println!("{contest:22}{contestant:32}{nanoseconds:12.0}{ratio:8.3}  {spread:14}{rounds:6}");
    }
}
