//! Timing one work on each contestant.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use cuda_core::Stream;

use super::contestants::{Contestant, Driver, NAMES, Ours, Shims};
use super::device::keep_busy;
use super::logs::replay;
use super::works::Work;
use super::{Row, median};
use crate::{Arena, Result};

/// How many passes count. One before them warms the allocator.
const PASSES: usize = 10;
/// A peer that has taken this long stops early.
const PATIENCE: Duration = Duration::from_millis(500);

struct Race<'a> {
    arena: &'a Arena,
    streams: &'a [Stream],
    work: &'a Work,
}

/// A warm contestant.
struct Runner<C, F> {
    /// None only while it is replaced.
    contestant: Option<C>,
    make: F,
    times: Vec<f64>,
}

/// The peers run one after another, since several may not fit on the device together. Each takes
/// turns with ours, so that a noisy machine treats the two alike.
pub(super) fn run(
    arena: &Arena,
    shims: &Shims,
    streams: &[Stream],
    work: &Work,
) -> Result<Vec<Row>> {
    let (race, device, capacity) = (Race { arena, streams, work }, &arena.device, work.capacity);
    let [name, pool, rmm_arena, driver, torch, expandable] = NAMES;
    let mut ours = race.warm(|| Ours::new(device, capacity))?;
    (0..PASSES).try_for_each(|_| race.turn(&mut ours).map(drop))?;
    let mut rows = vec![race.row(name, &ours)];
    ours.times.clear();

    if let Some(rmm) = shims.rmm.as_ref().filter(|_| !work.is_too_long_for_rmm) {
        rows.push(race.duel(pool, || rmm.create(0, capacity), &mut ours));
        // The arena cannot be filled to the last byte.
        if capacity.is_none() {
            rows.push(race.duel(rmm_arena, || rmm.create(1, None), &mut ours));
        }
    }
    rows.push(race.duel(driver, || Driver::new(device, capacity), &mut ours));
    if let Some(shim) = shims.torch.as_ref().filter(|_| capacity.is_none()) {
        rows.push(race.duel(torch, || shim.create(0, None), &mut ours));
        rows.push(race.duel(expandable, || shim.create(1, None), &mut ours));
    }
    rows[0].nanoseconds = median(ours.times).or(rows[0].nanoseconds);
    Ok(rows)
}

impl Race<'_> {
    fn duel<C: Contestant>(
        &self,
        name: &'static str,
        make: impl Fn() -> Result<C>,
        ours: &mut Runner<Ours, impl Fn() -> Result<Ours>>,
    ) -> Row {
        let row = self.warm(make).and_then(|mut peer| {
            let (start, mut leads) = (Instant::now(), Vec::new());
            while leads.is_empty() || (leads.len() < PASSES && start.elapsed() < PATIENCE) {
                leads.push(self.turn(&mut peer)? / self.turn(ours)?);
            }
            Ok(Row { lead: median(leads), ..self.row(name, &peer) })
        });
        row.unwrap_or_else(|error| Row {
            note: error.to_string(),
            ..Row::new(&self.work.name, name)
        })
    }

    fn row<C: Contestant, F>(&self, name: &'static str, runner: &Runner<C, F>) -> Row {
        let work = self.work;
        let held = runner.contestant.as_ref().and_then(C::peak_held);
        let held = held.filter(|_| work.capacity.is_none() && work.threads == 1);
        let footprint = held.map(|held| held as f64 / work.script.peak_live as f64);
        Row { nanoseconds: median(runner.times.clone()), footprint, ..Row::new(&work.name, name) }
    }

    fn warm<C: Contestant, F: Fn() -> Result<C>>(&self, make: F) -> Result<Runner<C, F>> {
        let contestant = make()?;
        self.pass(&contestant)?;
        Ok(Runner { contestant: Some(contestant), make, times: Vec::new() })
    }

    fn turn<C: Contestant>(&self, runner: &mut Runner<C, impl Fn() -> Result<C>>) -> Result<f64> {
        let kept = runner.contestant.take().filter(|_| self.work.capacity.is_none());
        let contestant = kept.map_or_else(&runner.make, Ok)?;
        self.pass(runner.contestant.insert(contestant)).inspect(|&time| runner.times.push(time))
    }

    /// The time from the first thread's start to the last one's end, over all their operations.
    fn pass(&self, contestant: &impl Contestant) -> Result<f64> {
        let (Work { script, timed, threads, .. }, device) = (self.work, &self.arena.device);
        let barrier = Barrier::new(*threads);
        let play = |thread: usize| {
            let streams = &self.streams[thread..];
            let mut slots = Vec::from_iter(script.slots.iter().map(|_| None));
            let mut run = |ops| replay(contestant, streams, &mut slots, ops);
            let before = run(&script.ops[..timed.start]);
            barrier.wait();
            let start = Instant::now();
            before.and_then(|()| run(&script.ops[timed.clone()]))?;
            let end = Instant::now();
            run(&script.ops[timed.end..]).map(|()| (start, end))
        };

        let busy =
            self.work.is_busy.then(|| keep_busy(self.arena, &self.streams[..script.streams]));
        let busy = busy.transpose()?;
        let spans: std::result::Result<Vec<_>, String> = thread::scope(|scope| {
            let spawn = |thread| {
                scope.spawn(move || {
                    device.make_current().map_err(|e| e.to_string()).and_then(|()| play(thread))
                })
            };
            let others = Vec::from_iter((1..*threads).map(spawn));
            [play(0)]
                .into_iter()
                .chain(others.into_iter().map(|other| other.join().unwrap()))
                .collect()
        });
        if busy.map(|event| event.is_done()).transpose()? == Some(true) {
            return Err("it outlasted the streams' work".into());
        }
        device.synchronize()?;
        let (start, end) =
            spans?.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).ok_or("no threads")?;
        Ok((end - start).as_secs_f64() * 1e9 / (timed.len() * threads) as f64)
    }
}
