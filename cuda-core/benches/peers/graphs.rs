//! Measures graphs and steps on the work of `step_workload`.

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Graph, Steps, Stream};

use crate::contest::{Contest, OURS, Row};
use crate::peer::{CudarcModes, RawLaunch};
use crate::setup::{Result, Setup};
use crate::step_workload::{CudarcWorkload, STEPS_PER_TURN, Timing, Workload, raw_synchronize};

const RAW_EAGER: &str = "raw, eager";

/// Times the replay of a step that was captured once.
pub(crate) fn replay(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let stream = &setup.device.new_stream()?;
    let mut workload = Workload::new(setup, stream)?;
    let executable = Graph::capture(stream, |stream| workload.step(stream))?.0.instantiate()?;
    // cudarc cannot capture while its tracking is on.
    let mut cudarc = CudarcWorkload::new(CudarcModes::new(setup, "blend")?.tracking_off)?;
    let cudarc_graph = cudarc.capture()?;
    setup.device.synchronize()?;

    let raw_executable = executable.as_raw();
    let mut rows = Vec::new();
    for (label, timing) in
        [("until finished", Timing::UntilFinished), ("host time", Timing::UntilLaunched)]
    {
        let mut contest = Contest::new(format!("{name}, {label}"), &setup.device, STEPS_PER_TURN);
        contest.add_self_timed("raw", || {
            // SAFETY: both handles are live, and each launch is waited for.
            let launch = || Ok(unsafe { sys::cuGraphLaunch(raw_executable, stream.as_raw()) }?);
            timing.take_turn(launch, || raw_synchronize(stream))
        });
        contest.add_self_timed(OURS, || {
            timing.take_turn(|| Ok(executable.launch(stream)?), || Ok(stream.synchronize()?))
        });
        contest.add_self_timed(cudarc.peer.name, || {
            let wait = || Ok(cudarc.peer.stream.synchronize()?);
            timing.take_turn(|| Ok(cudarc_graph.launch()?), wait)
        });
        rows.extend(contest.run(criterion));
    }
    Ok(rows)
}

/// Times steps whose arguments all change each time. The host waits for each step, as it must when
/// one step's result decides the next.
pub(crate) fn steps(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let race = &Race { setup, stream: &setup.device.new_stream()?, raw: RawLaunch::new()? };
    let mut rows = race.with_peers(name)?.run(criterion);
    rows.extend(race.with_a_replay(name)?.run(criterion));
    rows.extend(race.with_other_steps(name)?.run(criterion));
    rows.extend(race.programmatic(name)?.run(criterion));
    rows.extend(race.ten_chains(name)?.run(criterion));
    rows.extend(race.host_time(name)?.run(criterion));
    Ok(rows)
}

/// Sets up the contests of steps.
struct Race<'a> {
    setup: &'a Setup,
    stream: &'a Stream,
    raw: RawLaunch,
}

impl<'a> Race<'a> {
    fn contest(&self, name: impl Into<String>) -> Contest<'a> {
        Contest::new(name, &self.setup.device, STEPS_PER_TURN)
    }

    fn workload(&self) -> Result<Workload> {
        Workload::new(self.setup, self.stream)
    }

    fn steps(&self) -> Steps {
        Steps::new(&self.setup.device)
    }

    /// An operation that runs `step` through `steps`, and waits for it.
    fn through(
        &self,
        mut steps: Steps,
        mut step: impl FnMut(&Stream) -> Result<()> + 'a,
    ) -> impl FnMut() -> Result<()> + 'a {
        let stream = self.stream;
        move || {
            steps.try_run(stream, &mut step)?;
            Ok(stream.synchronize()?)
        }
    }

    fn plain_step(&self, steps: Steps, mut workload: Workload) -> impl FnMut() -> Result<()> + 'a {
        self.through(steps, move |stream| Ok(workload.step(stream)?))
    }

    fn raw_eager(&self, mut workload: Workload) -> impl FnMut() -> Result<()> + 'a {
        let &Self { stream, raw, .. } = self;
        move || {
            workload.raw_step(stream, raw)?;
            raw_synchronize(stream)
        }
    }

    fn with_peers(&self, name: &str) -> Result<Contest<'a>> {
        let &Self { setup, stream, raw } = self;
        let mut contest = self.contest(name);
        contest.add(OURS, self.plain_step(self.steps(), self.workload()?));

        let mut workload = self.workload()?;
        let executable = Graph::capture(stream, |stream| workload.step(stream))?.0.instantiate()?;
        contest.add("raw capture and update", move || {
            workload.raw_capture_and_update(stream, raw, executable.as_raw())?;
            raw_synchronize(stream)
        });
        contest.add(RAW_EAGER, self.raw_eager(self.workload()?));

        let mut workload = self.workload()?;
        contest.add("cuda-core, eager", move || {
            workload.step(stream)?;
            Ok(stream.synchronize()?)
        });
        for peer in CudarcModes::new(setup, "blend")?.all() {
            let mut workload = CudarcWorkload::new(peer)?;
            contest.add(workload.peer.name, move || {
                workload.step()?;
                Ok(workload.peer.stream.synchronize()?)
            });
        }
        Ok(contest)
    }

    /// The baseline replays the same kernels with no change at all.
    fn with_a_replay(&self, name: &str) -> Result<Contest<'a>> {
        let stream = self.stream;
        let mut contest = self.contest(format!("{name}, over a replay"));
        let mut workload = self.workload()?;
        let executable = Graph::capture(stream, |stream| workload.step(stream))?.0.instantiate()?;
        contest.add("raw replay", move || {
            // SAFETY: both handles are live, and the launch is waited for.
            unsafe { sys::cuGraphLaunch(executable.as_raw(), stream.as_raw()) }?;
            raw_synchronize(stream)
        });
        contest.add(OURS, self.plain_step(self.steps(), self.workload()?));
        Ok(contest)
    }

    /// Each other contestant adds one thing to the plain step.
    fn with_other_steps(&self, name: &str) -> Result<Contest<'a>> {
        let &Self { setup, stream, raw } = self;
        let mut contest = self.contest(format!("{name}, kinds"));
        contest.add(OURS, self.plain_step(self.steps(), self.workload()?));

        let mut workload = self.workload()?;
        let step = move |stream: &Stream| workload.step_with_foreign_call(stream, raw);
        contest.add("with a foreign kernel", self.through(self.steps(), step));

        let mut workload = self.workload()?;
        let scratch = Buffer::<u32>::zeros(stream, 1)?;
        let step = move |stream: &Stream| {
            workload.step(stream)?;
            // SAFETY: nothing else uses the element, and the device is idle before it is dropped.
            Ok(unsafe { sys::cuMemsetD32Async(scratch.address(), 1, 1, stream.as_raw()) }?)
        };
        contest.add("with a foreign fill", self.through(self.steps(), step));

        // The fork comes first and takes one kernel. So every launch has to be checked against the
        // other branch, and running side by side gains next to nothing.
        let mut workload = self.workload()?;
        let side = setup.device.new_stream()?;
        let step = move |stream: &Stream| {
            side.follow(stream)?;
            Ok(workload.step_with(|index| if index == 0 { &side } else { stream }, |it| it)?)
        };
        contest.add("with a fork", self.through(self.steps(), step));

        let mut workload = self.workload()?;
        let priority = *setup.device.stream_priorities()?.start();
        let step =
            move |stream: &Stream| Ok(workload.step_with(|_| stream, |it| it.priority(priority))?);
        contest.add("with a priority on every launch", self.through(self.steps(), step));
        Ok(contest)
    }

    fn programmatic(&self, name: &str) -> Result<Contest<'a>> {
        let mut contest = self.contest(format!("{name}, programmatic"));
        let mut workload = self.workload()?.starting_early(self.setup)?;
        let step =
            move |stream: &Stream| Ok(workload.step_with(|_| stream, |it| it.programmatic())?);
        contest.add(OURS, self.through(self.steps(), step));
        contest.add(RAW_EAGER, self.raw_eager(self.workload()?));
        Ok(contest)
    }

    fn ten_chains(&self, name: &str) -> Result<Contest<'a>> {
        let mut contest = self.contest(format!("{name}, ten chains"));
        let chains = || self.workload().map(|workload| workload.in_chains(10));
        contest.add(OURS, self.plain_step(self.steps().parallel(), chains()?));
        contest.add("cuda-core, in stream order", self.plain_step(self.steps(), chains()?));
        contest.add(RAW_EAGER, self.raw_eager(chains()?));
        Ok(contest)
    }

    fn host_time(&self, name: &str) -> Result<Contest<'a>> {
        let &Self { stream, raw, .. } = self;
        let mut contest = self.contest(format!("{name}, host time"));
        let wait = move || raw_synchronize(stream);
        let mut workload = self.workload()?;
        contest.add_self_timed(RAW_EAGER, move || {
            Timing::UntilLaunched.take_turn(|| workload.raw_step(stream, raw), wait)
        });
        let mut workload = self.workload()?;
        let mut steps = self.steps();
        contest.add_self_timed(OURS, move || {
            let launch = || Ok(steps.run(stream, |stream| workload.step(stream))?);
            Timing::UntilLaunched.take_turn(launch, || Ok(stream.synchronize()?))
        });
        Ok(contest)
    }
}
