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
    name: String,
    device: &'a Device,
    /// Operations in a contestant's turn.
    batch: u32,
    /// The first is the baseline.
    contestants: Vec<(&'static str, Batch<'a>)>,
}

pub(crate) struct Row {
    contest: String,
    contestant: &'static str,
    rounds: usize,
    /// The median time of one operation.
    nanoseconds: f64,
    /// The quartiles of its time over the baseline's in the same round.
    ratio: [f64; 3],
    /// The most memory that it held, over the size of its result.
    held: Option<f64>,
}

/// Frees what an operation made, when it is dropped.
pub(crate) struct Deferred<F: Fn()>(pub(crate) F);

impl<F: Fn()> Drop for Deferred<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl<'a> Contest<'a> {
    pub(crate) fn new(name: impl Into<String>, device: &'a Device, batch: u32) -> Self {
        Self { name: name.into(), device, batch, contestants: Vec::new() }
    }

    /// Enters `operation`. Each turn starts on an idle device, and only the calls are timed. What
    /// the last of them returns is dropped after that.
    pub(crate) fn enter<R>(
        &mut self,
        name: &'static str,
        mut operation: impl FnMut() -> Result<R> + 'a,
    ) {
        let (device, batch) = (self.device, self.batch);
        let turn = move || {
            let start = Instant::now();
            for _ in 1..batch {
                operation()?;
            }
            let (last, elapsed) = (operation()?, start.elapsed());
            drop(last);
            device.synchronize()?;
            Ok(elapsed.as_secs_f64() * 1e9 / f64::from(batch))
        };
        self.enter_timed(name, turn);
    }

    /// Enters a contestant that says how many nanoseconds its operation took.
    pub(crate) fn enter_timed(
        &mut self,
        name: &'static str,
        turn: impl FnMut() -> Result<f64> + 'a,
    ) {
        self.contestants.push((name, Box::new(turn)));
    }

    /// One iteration of criterion's is a round.
    pub(crate) fn run(mut self, criterion: &mut Criterion) -> Vec<Row> {
        let ours =
            self.contestants.iter().position(|(name, _)| *name == OURS).expect("we take part");
        let (mut group, mut rounds) = (criterion.benchmark_group(&self.name), Vec::new());
        let mut play = || {
            rounds.push(self.round(rounds.len()));
            rounds[rounds.len() - 1][ours]
        };
        group.sampling_mode(SamplingMode::Flat).bench_function(OURS, |bencher| {
            bencher.iter_custom(|n| {
                Duration::from_secs_f64((0..n).map(|_| play()).sum::<f64>() / 1e9)
            });
        });
        group.finish();
        self.rows(&rounds)
    }

    /// Plays one round to warm up, and then `count`. This is for contests that are too long or too
    /// many for criterion.
    pub(crate) fn run_for(mut self, count: usize) -> Vec<Row> {
        let rounds = Vec::from_iter((0..=count).map(|number| self.round(number)));
        self.rows(&rounds[1..])
    }

    /// The time of each contestant. They take their turns in a shuffled order.
    fn round(&mut self, number: usize) -> Vec<f64> {
        let count = self.contestants.len();
        let (mut times, mut order) = (vec![0.0; count], Vec::from_iter(0..count));
        fastrand::Rng::with_seed(number as u64).shuffle(&mut order);
        for index in order {
            let (name, turn) = &mut self.contestants[index];
            times[index] = turn().unwrap_or_else(|error| panic!("{name} failed: {error}"));
        }
        times
    }

    fn rows(&self, rounds: &[Vec<f64>]) -> Vec<Row> {
        let row = |(index, &(contestant, _))| {
            Some(Row {
                contest: self.name.clone(),
                held: None,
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
    pub(crate) fn holding(self, held: f64) -> Self {
        Self { held: Some(held), ..self }
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "contest": self.contest,
            "contestant": self.contestant,
            "rounds": self.rounds,
            "median_ns": self.nanoseconds,
            "ratio_quartiles": self.ratio,
            "held_over_size": self.held,
        })
    }
}

pub(crate) fn print(rows: &[Row]) {
    println!(
        "{:30}{:32}{:>12}{:>8}  {:14}{:>6}",
        "contest", "contestant", "ns", "ratio", "quartiles", "rounds"
    );
    for Row { contest, contestant, rounds, nanoseconds, ratio: [low, ratio, high], held } in rows {
        let spread = format!("{low:.3}..{high:.3}");
        let held = held.map_or_else(String::new, |held| format!("  holds {held:.3}"));
        let time = format!("{nanoseconds:12.0}{ratio:8.3}  {spread:14}");
        println!("{contest:30}{contestant:32}{time}{rounds:6}{held}");
    }
}
