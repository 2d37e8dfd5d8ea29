//! Times several implementations of one operation against each other.
//!
//! A contest runs in rounds. In each round every contestant takes one turn, in a shuffled order.
//! Times are compared within a round, so that noise on the machine affects all contestants alike.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use cuda_core::Device;

use crate::setup::Result;

/// The name of this library's main contestant. Its times are the ones that criterion sees.
pub(crate) const OURS: &str = "cuda-core";

pub(crate) struct Contest<'a> {
    name: String,
    device: &'a Device,
    operations_per_turn: u32,
    /// The first contestant is the baseline for the ratios.
    contestants: Vec<Contestant<'a>>,
}

struct Contestant<'a> {
    name: &'static str,
    /// Takes one turn, and returns the nanoseconds per operation.
    take_turn: Box<dyn FnMut() -> Result<f64> + 'a>,
}

/// One contestant's result in one contest.
pub(crate) struct Row {
    contest: String,
    contestant: &'static str,
    rounds: usize,
    /// The median time of one operation.
    nanoseconds: f64,
    /// The quartiles of the contestant's time divided by the baseline's time in the same round.
    ratio: [f64; 3],
    /// The most memory that the contestant held, divided by the size of its result, if measured.
    pub(crate) peak_memory: Option<f64>,
}

/// Calls a function when dropped. An operation returns one to free its result outside the timing.
pub(crate) struct OnDrop<F: Fn()>(pub(crate) F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl<'a> Contest<'a> {
    pub(crate) fn new(
        name: impl Into<String>,
        device: &'a Device,
        operations_per_turn: u32,
    ) -> Self {
        Self { name: name.into(), device, operations_per_turn, contestants: Vec::new() }
    }

    /// Adds a contestant whose turn is a series of calls of `operation`.
    ///
    /// Only the calls are timed. After the clock has stopped, the last call's result is dropped and
    /// the device is synchronized, so that the next turn starts on an idle device.
    pub(crate) fn add<R>(
        &mut self,
        name: &'static str,
        mut operation: impl FnMut() -> Result<R> + 'a,
    ) {
        let device = self.device;
        let count = self.operations_per_turn;
        self.add_self_timed(name, move || {
            let start = Instant::now();
            for _ in 1..count {
                operation()?;
            }
            let last_result = operation()?;
            let elapsed = start.elapsed();
            drop(last_result);
            device.synchronize()?;
            Ok(elapsed.as_secs_f64() * 1e9 / f64::from(count))
        });
    }

    /// Adds a contestant that times its own turn, and returns the nanoseconds per operation.
    pub(crate) fn add_self_timed(
        &mut self,
        name: &'static str,
        take_turn: impl FnMut() -> Result<f64> + 'a,
    ) {
        self.contestants.push(Contestant { name, take_turn: Box::new(take_turn) });
    }

    /// Runs as many rounds as criterion asks for. Each of criterion's iterations is one round.
    pub(crate) fn run(mut self, criterion: &mut Criterion) -> Vec<Row> {
        let ours = self.contestants.iter().position(|contestant| contestant.name == OURS);
        let ours = ours.expect("every contest includes this library");
        let mut rounds = Vec::new();
        let mut group = criterion.benchmark_group(&self.name);
        group.sampling_mode(SamplingMode::Flat).bench_function(OURS, |bencher| {
            bencher.iter_custom(|iterations| {
                let mut nanoseconds = 0.0;
                for _ in 0..iterations {
                    let times = self.run_round(rounds.len());
                    nanoseconds += times[ours];
                    rounds.push(times);
                }
                Duration::from_secs_f64(nanoseconds / 1e9)
            });
        });
        group.finish();
        self.summarize(&rounds)
    }

    /// Runs one round to warm up, and then `count` rounds that are measured. This is for contests
    /// that would take too long under criterion.
    pub(crate) fn run_rounds(mut self, count: usize) -> Vec<Row> {
        let rounds = Vec::from_iter((0..=count).map(|number| self.run_round(number)));
        self.summarize(&rounds[1..])
    }

    /// Gives each contestant a turn, and returns their times in the order in which they were added.
    fn run_round(&mut self, number: usize) -> Vec<f64> {
        let count = self.contestants.len();
        let mut order = Vec::from_iter(0..count);
        fastrand::Rng::with_seed(number as u64).shuffle(&mut order);
        let mut times = vec![0.0; count];
        for index in order {
            let Contestant { name, take_turn } = &mut self.contestants[index];
            times[index] = take_turn().unwrap_or_else(|error| panic!("{name} failed: {error}"));
        }
        times
    }

    /// Returns a row for each contestant, or no rows if criterion's filter skipped the contest.
    fn summarize(&self, rounds: &[Vec<f64>]) -> Vec<Row> {
        let row = |index: usize| {
            Some(Row {
                contest: self.name.clone(),
                contestant: self.contestants[index].name,
                rounds: rounds.len(),
                nanoseconds: median(rounds.iter().map(|times| times[index]))?,
                ratio: quartiles(rounds.iter().map(|times| times[index] / times[0]))?,
                peak_memory: None,
            })
        };
        (0..self.contestants.len()).filter_map(row).collect()
    }
}

/// Returns the lower quartile, the median and the upper quartile, or `None` if there are no values.
fn quartiles(values: impl IntoIterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values = Vec::from_iter(values);
    if values.is_empty() {
        return None;
    }
    values.sort_by(f64::total_cmp);
    Some([1, 2, 3].map(|quarter| values[values.len() * quarter / 4]))
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quartiles(values).map(|[_, median, _]| median)
}

impl Row {
    pub(crate) fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "contest": self.contest,
            "contestant": self.contestant,
            "rounds": self.rounds,
            "median_ns": self.nanoseconds,
            "ratio_quartiles": self.ratio,
            "held_over_size": self.peak_memory,
        })
    }
}

/// Prints the results as a table.
pub(crate) fn print(rows: &[Row]) {
    println!(
        "{:30}{:32}{:>12}{:>8}  {:14}{:>6}",
        "contest", "contestant", "ns", "ratio", "quartiles", "rounds"
    );
    for row in rows {
        let Row { contest, contestant, rounds, nanoseconds, .. } = row;
        let [low, ratio, high] = row.ratio;
        let spread = format!("{low:.3}..{high:.3}");
        let time = format!("{nanoseconds:12.0}{ratio:8.3}  {spread:14}");
        let memory = row.peak_memory.map_or_else(String::new, |peak| format!("  holds {peak:.3}"));
        println!("{contest:30}{contestant:32}{time}{rounds:6}{memory}");
    }
}
