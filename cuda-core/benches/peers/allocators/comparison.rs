//! Times one workload on each allocator. A pass is one replay of the whole workload.

use std::ops::Range;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use cuda_core::Stream;

use super::contestants::{self, Contestant, DriverPool, OurPool, Shims};
use super::device_time::keep_busy;
use super::logs::replay;
use super::report::Row;
use super::workloads::Workload;
use crate::contest::{OURS, median};
use crate::setup::{Result, Setup};

/// The number of timed passes. One more pass comes first, to warm the allocator up.
const PASSES: usize = 10;
/// The comparison with a slow peer stops after this long, even if it has had fewer passes.
const MAX_TIME_PER_PEER: Duration = Duration::from_millis(500);

struct Comparison<'a> {
    setup: &'a Setup,
    streams: &'a [Stream],
    workload: &'a Workload,
}

/// An allocator that has been warmed up, and its times so far.
struct Runner<C, F> {
    /// This is `None` only while the allocator is being replaced by a new one.
    allocator: Option<C>,
    create: F,
    /// The nanoseconds per operation in each timed pass.
    times: Vec<f64>,
}

/// Returns a row for our pool, and then a row for each peer that can run `workload`.
///
/// The peers run one after another, because several may not fit on the device together. Each peer's
/// passes alternate with those of our pool, so that noise on the machine affects both alike.
pub(super) fn run<const WAITS: bool>(
    setup: &Setup,
    shims: &Shims,
    streams: &[Stream],
    workload: &Workload,
) -> Result<Vec<Row>> {
    let comparison = Comparison { setup, streams, workload };
    let device = &setup.device;
    let capacity = workload.capacity;

    // Our pool's footprint comes from passes that it runs alone.
    let mut ours = comparison.warm_up(|| OurPool::<WAITS>::new(device, capacity))?;
    for _ in 0..PASSES {
        comparison.record_pass(&mut ours)?;
    }
    let mut rows = vec![comparison.summarize(OURS, &ours)];
    ours.times.clear();

    if let Some(rmm) = &shims.rmm
        && !workload.is_too_slow_for_rmm
    {
        let pool = || rmm.create(contestants::RMM_POOL_VARIANT, capacity);
        rows.push(comparison.run_peer(contestants::RMM_POOL, pool, &mut ours));
        // RMM's arena cannot be filled to the last byte, which a workload with a capacity needs.
        if capacity.is_none() {
            let arena = || rmm.create(contestants::RMM_ARENA_VARIANT, None);
            rows.push(comparison.run_peer(contestants::RMM_ARENA, arena, &mut ours));
        }
    }
    let driver_pool = || DriverPool::new(device, capacity);
    rows.push(comparison.run_peer(contestants::DRIVER, driver_pool, &mut ours));
    if let Some(torch) = &shims.torch
        && capacity.is_none()
    {
        let plain = || torch.create(contestants::TORCH_VARIANT, None);
        rows.push(comparison.run_peer(contestants::TORCH, plain, &mut ours));
        let expandable = || torch.create(contestants::TORCH_EXPANDABLE_VARIANT, None);
        rows.push(comparison.run_peer(contestants::TORCH_EXPANDABLE, expandable, &mut ours));
    }

    // Our pool's time comes from the passes that alternated with a peer's, if there were any.
    if let Some(nanoseconds) = median(ours.times) {
        rows[0].nanoseconds = Some(nanoseconds);
    }
    Ok(rows)
}

impl Comparison<'_> {
    /// Alternates the passes of a peer with those of our pool, and returns the peer's row. If a
    /// pass fails, the row has the error in place of figures.
    fn run_peer<C: Contestant, O: Contestant>(
        &self,
        name: &'static str,
        create: impl Fn() -> Result<C>,
        ours: &mut Runner<O, impl Fn() -> Result<O>>,
    ) -> Row {
        let measure = || -> Result<Row> {
            let mut peer = self.warm_up(create)?;
            let start = Instant::now();
            let mut ratios = Vec::new();
            loop {
                let peer_time = self.record_pass(&mut peer)?;
                let our_time = self.record_pass(ours)?;
                ratios.push(peer_time / our_time);
                if ratios.len() == PASSES || start.elapsed() >= MAX_TIME_PER_PEER {
                    break;
                }
            }
            Ok(Row { time_over_ours: median(ratios), ..self.summarize(name, &peer) })
        };
        match measure() {
            Ok(row) => row,
            Err(error) => Row { note: error.to_string(), ..Row::new(&self.workload.name, name) },
        }
    }

    fn summarize<C: Contestant, F>(&self, name: &'static str, runner: &Runner<C, F>) -> Row {
        let workload = self.workload;
        let mut row = Row::new(&workload.name, name);
        row.nanoseconds = median(runner.times.iter().copied());
        // A fixed capacity decides the footprint, and the script's peak is that of one thread only.
        if workload.capacity.is_none() && workload.threads == 1 {
            let peak_held = runner.allocator.as_ref().and_then(C::peak_held);
            row.footprint = peak_held.map(|held| held as f64 / workload.script.peak_live as f64);
        }
        row
    }

    /// Creates an allocator, and runs one pass whose time is discarded.
    fn warm_up<C: Contestant, F: Fn() -> Result<C>>(&self, create: F) -> Result<Runner<C, F>> {
        let allocator = create()?;
        self.time_pass(&allocator)?;
        Ok(Runner { allocator: Some(allocator), create, times: Vec::new() })
    }

    /// Runs one pass, adds its time to the runner's times, and returns that time.
    fn record_pass<C: Contestant>(
        &self,
        runner: &mut Runner<C, impl Fn() -> Result<C>>,
    ) -> Result<f64> {
        if self.workload.capacity.is_some() {
            // Such a workload needs a new allocator. The old one releases its memory first.
            runner.allocator = None;
        }
        let allocator = match &mut runner.allocator {
            Some(allocator) => allocator,
            none => none.insert((runner.create)()?),
        };
        let time = self.time_pass(allocator)?;
        runner.times.push(time);
        Ok(time)
    }

    /// Runs one pass, and returns the nanoseconds per operation: the time from the first thread's
    /// start to the last thread's end, divided by the number of timed operations on all threads.
    fn time_pass(&self, allocator: &impl Contestant) -> Result<f64> {
        let Workload { script, timed, threads, has_busy_streams, .. } = self.workload;
        let device = &self.setup.device;
        let barrier = &Barrier::new(*threads);
        let mut end_of_busy_work = None;
        if *has_busy_streams {
            end_of_busy_work = Some(keep_busy(self.setup, &self.streams[..script.streams])?);
        }

        let outcomes = thread::scope(|scope| {
            let spawn = |index| {
                scope.spawn(move || {
                    device.make_current().map_err(|error| error.to_string())?;
                    self.replay_on_thread(allocator, index, barrier)
                })
            };
            let others = Vec::from_iter((1..*threads).map(spawn));
            let mut outcomes = vec![self.replay_on_thread(allocator, 0, barrier)];
            outcomes.extend(others.into_iter().map(|other| other.join().unwrap()));
            outcomes
        });
        if let Some(event) = end_of_busy_work
            && event.is_done()?
        {
            return Err("it outlasted the streams' work".into());
        }
        device.synchronize()?;

        let spans = outcomes.into_iter().collect::<std::result::Result<Vec<_>, _>>()?;
        let start = spans.iter().map(|span| span.start).min().ok_or("no threads")?;
        let end = spans.iter().map(|span| span.end).max().ok_or("no threads")?;
        Ok((end - start).as_secs_f64() * 1e9 / (timed.len() * threads) as f64)
    }

    /// Replays the workload as thread number `index`, and returns when its timed part started and
    /// ended. The error is a `String` so that it can be sent between threads.
    fn replay_on_thread(
        &self,
        allocator: &impl Contestant,
        index: usize,
        barrier: &Barrier,
    ) -> std::result::Result<Range<Instant>, String> {
        let Workload { script, timed, .. } = self.workload;
        let streams = &self.streams[index..];
        let mut slots = Vec::from_iter(script.slots.iter().map(|_| None));
        let mut run = |ops| replay(allocator, streams, &mut slots, ops);

        // A thread whose preparation fails must still reach the barrier, or the others would hang.
        let prepared = run(&script.ops[..timed.start]);
        barrier.wait();
        prepared?;
        let start = Instant::now();
        run(&script.ops[timed.clone()])?;
        let end = Instant::now();
        run(&script.ops[timed.end..])?;
        Ok(start..end)
    }
}
