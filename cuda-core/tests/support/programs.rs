//! Random programs of safe calls, on several streams and threads, beside a model that takes one
//! step at a time.

use std::ops::Range;
use std::{mem, thread};

use cuda_core::{
    Arena, Buffer, DeviceSlice, Executable, Graph, PinnedBuffer, Result, Steps, Stream,
};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestError, TestRunner};

use crate::fixture::*;

const BUFFERS: usize = 4;
const STREAMS: usize = 3;
const LEN: usize = 64;
const GRAPHS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Fill,
    SlowFill,
    Add,
    /// From the next buffer.
    Copy,
    SlowCopy,
    /// A captured `Add`, whose graph is dropped at once.
    Replay,
    /// Captures a copy from the next buffer and an `Add`, through a temporary and a fork, and keeps
    /// the graph or updates a kept one.
    Capture,
    ReplayKept,
    DropKept,
    /// The same work, replayed automatically.
    Automatic,
    /// Two threads write one half each.
    SplitAcrossThreads,
    /// Two threads read the buffer into two others.
    ReadOnThreads,
    Download,
    Upload,
    WriteOnHost,
    Reallocate,
    DropOnThread,
    ForgetBuffer,
    ForgetView,
    ForgetGraph,
    ReplaceStream,
    ForgetStream,
    HandOff,
    Check,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    kind: Kind,
    stream: usize,
    buffer: usize,
    view: Range<usize>,
    number: u32,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Kind::*;
    let common = prop::sample::select(&[
        Fill, SlowFill, Add, Copy, SlowCopy, Replay, Reallocate, Download, Upload, Capture,
        ReplayKept, ReplayKept, Automatic,
    ]);
    let rare = prop::sample::select(&[
        SplitAcrossThreads,
        ReadOnThreads,
        WriteOnHost,
        DropOnThread,
        ForgetBuffer,
        ForgetView,
        ForgetGraph,
        DropKept,
        ReplaceStream,
        ForgetStream,
        HandOff,
        Check,
    ]);
    let step = (
        prop_oneof![3 => common, 1 => rare],
        0..STREAMS,
        0..BUFFERS,
        0..=LEN / 2,
        LEN / 2..=LEN,
        0..500u32,
    );
    let step = step.prop_map(|(kind, stream, buffer, start, end, number)| Step {
        kind,
        stream,
        buffer,
        view: start..end,
        number,
    });
    prop::collection::vec(step, 1..60)
}

/// Runs seeded programs. `audit` is called after each, and may find fault with it.
/// One that fails is made as short as can be if `shrinks`.
pub(crate) fn run(
    shrinks: bool,
    audit: impl Fn() -> Result<(), String>,
) -> Result<(), TestError<Vec<Step>>> {
    let config = ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: if shrinks { 1000 } else { 0 },
        failure_persistence: None,
        ..Default::default()
    };
    TestRunner::new(config).run(&steps(), |steps| {
        let outcome = execute(&steps);
        audit().map_err(TestCaseError::fail).and(outcome)
    })
}

fn on_two_threads(
    first: impl FnOnce() -> Result<()> + Send,
    second: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    thread::scope(|scope| {
        [scope.spawn(first), scope.spawn(second)]
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

/// A graph, and what its replay does to the model.
struct Kept {
    executable: Executable,
    /// Indices of models. That of a replaced buffer lives on, since the graph still has the buffer.
    to: usize,
    from: usize,
    view: Range<usize>,
    number: u32,
}

/// Sets `to` to `from` plus `number`.
fn forked_sum(
    [stream, fork]: [&Stream; 2],
    to: &mut DeviceSlice<u32>,
    from: &DeviceSlice<u32>,
    number: u32,
) -> Result<()> {
    fork.follow(stream)?;
    let mut temporary = Buffer::uninit(fork, to.len())?;
    copy_after(fork, &from.slice(..to.len())?, &mut temporary, number);
    add(stream, &mut temporary, number).and(to.copy_from(fork, &temporary))
}

fn execute(steps: &[Step]) -> Result<(), TestCaseError> {
    let (mut streams, pool) = (streams::<STREAMS>(), pool());
    let zeros = |stream: &Stream| Buffer::<u32>::zeros_in(stream, LEN, pool.clone());
    let mut buffers = [(); BUFFERS].map(|()| zeros(&streams[0]).unwrap());
    let mut pinned = PinnedBuffer::<u32>::zeros(&device(), LEN)?;
    let (mut models, mut host) = (vec![[0u32; LEN]; BUFFERS], [0; LEN]);
    let mut model_of: [usize; BUFFERS] = std::array::from_fn(|at| at);
    let (arena, mut automatic) = (Arena::new(&device()), Steps::new(&device()));
    let mut graphs: [Option<Kept>; GRAPHS] = Default::default();

    for Step { kind, stream: on, buffer: at, view, number } in steps.iter().cloned() {
        let (stream, other) = (&streams[on], &streams[(on + 1) % STREAMS]);
        let three = [0, 1, 2].map(|step| (at + step) % BUFFERS);
        let [buffer, next, third] = buffers.get_disjoint_mut(three)?;
        let [model, next_model, third_model] =
            models.get_disjoint_mut(three.map(|at| model_of[at]))?;
        let kept = &mut graphs[number as usize % GRAPHS];
        let (mut part, modelled) = (buffer.slice_mut(view.clone())?, &mut model[view.clone()]);
        match kind {
            Kind::Fill => part.fill(stream, number)?,
            Kind::SlowFill => fill_after(stream, &mut part, number, number),
            Kind::Add => add(stream, &mut part, number)?,
            Kind::Copy => part.copy_from(stream, &next.slice(..view.len())?)?,
            Kind::SlowCopy => copy_after(stream, &next.slice(..view.len())?, &mut part, number),
            Kind::Replay | Kind::ForgetGraph => {
                let (graph, ()) = captured(other, |s| add(s, &mut part, number))?;
                graph.launch(stream)?;
                if matches!(kind, Kind::ForgetGraph) {
                    mem::forget(graph)
                }
            }
            Kind::Capture => {
                let work = |s: &Stream| forked_sum([s, other], &mut part, next, number);
                let (graph, ()) = match at % 2 {
                    0 => Graph::capture(stream, work),
                    _ => Graph::capture_in(stream, &arena, work),
                }?;
                let updated = kept.take().and_then(|mut old| {
                    old.executable.update(&graph).ok().map(|()| old.executable)
                });
                let executable = updated.map_or_else(|| graph.instantiate(), Ok)?;
                let (to, from) = (model_of[at], model_of[three[1]]);
                *kept = Some(Kept { executable, to, from, view: view.clone(), number });
            }
            Kind::ReplayKept => kept.iter().try_for_each(|kept| kept.executable.launch(stream))?,
            Kind::DropKept => *kept = None,
            Kind::Automatic => {
                automatic.run(stream, |s| forked_sum([s, other], &mut part, next, number))?
            }
            Kind::SplitAcrossThreads => {
                let (mut left, mut right) = part.split_at_mut(view.len() / 2)?;
                on_two_threads(
                    || add(stream, &mut left, number),
                    || add(other, &mut right, number),
                )?;
            }
            Kind::ReadOnThreads => on_two_threads(
                || next.copy_from(stream, buffer),
                || third.copy_from(other, buffer),
            )?,
            Kind::Download => pinned.slice_mut(view.clone())?.copy_from(stream, &part)?,
            Kind::Upload => part.copy_from(stream, &pinned.slice(view.clone())?)?,
            Kind::WriteOnHost => pinned.write()?[view.clone()].fill(number),
            Kind::Reallocate => *buffer = zeros(stream)?,
            Kind::DropOnThread => {
                let old = mem::replace(buffer, zeros(stream)?);
                thread::spawn(|| drop(old)).join().unwrap();
            }
            Kind::ForgetBuffer => mem::forget(mem::replace(buffer, zeros(stream)?)),
            Kind::ForgetView => {
                fill_after(stream, &mut part, number, number);
                #[allow(
                    clippy::forget_non_drop,
                    reason = "it must stay right if a view gets a destructor"
                )]
                mem::forget(part);
            }
            Kind::ReplaceStream => streams[on] = device().new_stream()?,
            Kind::ForgetStream => {
                mem::forget(mem::replace(&mut streams[on], device().new_stream()?))
            }
            Kind::HandOff => stream.hand_off()?,
            Kind::Check => prop_assert_eq!(&part.to_vec(stream)?[..], &*modelled),
        }
        match kind {
            Kind::Fill | Kind::SlowFill | Kind::ForgetView => modelled.fill(number),
            Kind::Add | Kind::Replay | Kind::ForgetGraph | Kind::SplitAcrossThreads => {
                modelled.iter_mut().for_each(|value| *value += number);
            }
            Kind::Copy | Kind::SlowCopy => modelled.copy_from_slice(&next_model[..view.len()]),
            Kind::ReadOnThreads => (*next_model, *third_model) = (*model, *model),
            Kind::Download => host[view].copy_from_slice(modelled),
            Kind::Upload => modelled.copy_from_slice(&host[view]),
            Kind::WriteOnHost => host[view].fill(number),
            Kind::Reallocate | Kind::DropOnThread | Kind::ForgetBuffer => {
                model_of[at] = models.len();
                models.push([0; LEN]);
            }
            Kind::Automatic => {
                modelled.iter_mut().zip(*next_model).for_each(|(to, from)| *to = from + number)
            }
            Kind::ReplayKept => {
                if let Some(Kept { to, from, view, number, .. }) = kept {
                    let sums = models[*from].map(|value| value + *number);
                    models[*to][view.clone()].copy_from_slice(&sums[..view.len()]);
                }
            }
            Kind::Capture
            | Kind::DropKept
            | Kind::ReplaceStream
            | Kind::ForgetStream
            | Kind::HandOff
            | Kind::Check => {}
        }
    }

    prop_assert_eq!(&*pinned.read()?, &host);
    for (buffer, model) in buffers.iter().zip(model_of) {
        prop_assert_eq!(buffer.to_vec(&streams[0])?, models[model]);
    }
    Ok(())
}
