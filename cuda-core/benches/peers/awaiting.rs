//! How soon a future sees its work end, and what it costs until then.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};
use std::{hint, thread};

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Grid, Kernel, Launch, Signal, Stream};
use tokio::runtime::{Builder, Runtime};

use crate::contest::{Contest, OURS, Row};
use crate::{Arena, Result};

#[derive(Clone, Copy)]
enum Way {
    Raw,
    /// With how long it spins, unless that is the default.
    Awaited(Option<Duration>),
}

const WAYS: [(&str, Way); 4] = [
    ("raw cuStreamSynchronize", Way::Raw),
    (OURS, Way::Awaited(None)),
    ("cuda-core, always spinning", Way::Awaited(Some(Duration::MAX))),
    ("cuda-core, never spinning", Way::Awaited(Some(Duration::ZERO))),
];

#[derive(Clone)]
struct Job {
    stream: Stream,
    linger: Kernel<(*mut i8, u32)>,
    /// The last thing that the kernel does is to set it.
    end: Signal,
    runtime: Arc<Runtime>,
}

impl Job {
    fn new(arena: &Arena) -> Result<Self> {
        Ok(Self {
            stream: arena.device.new_stream()?,
            linger: arena.module.kernel("linger")?,
            end: Signal::new(&arena.device)?,
            runtime: Builder::new_multi_thread().worker_threads(4).build()?.into(),
        })
    }

    /// Launches a kernel that takes `length`, and says when the waiter went on.
    fn run(&self, length: Duration, way: Way) -> Result<Instant> {
        let (stream, linger, end) = (self.stream.clone(), self.linger.clone(), self.end.clone());
        let launch = move |stream: &Stream| {
            let launch = Launch::new(Grid::new([1], [1])).uses(&end);
            // SAFETY: the kernel writes one byte of the signal, which is declared.
            unsafe {
                linger.launch(stream, launch, (end.address() as *mut i8, length.as_nanos() as u32))
            }
        };
        let Way::Awaited(spin) = way else {
            launch(&stream)?;
            // SAFETY: the stream is live.
            unsafe { sys::cuStreamSynchronize(stream.as_raw()) }?;
            return Ok(Instant::now());
        };
        let task = self.runtime.spawn(async move {
            launch(&stream)?;
            let future = stream.finished();
            spin.into_iter().fold(future, |future, spin| future.spin_for(spin)).await?;
            Ok::<_, cuda_core::Error>(Instant::now())
        });
        Ok(self.runtime.block_on(task)??)
    }

    /// Nanoseconds from when another thread saw the kernel's last write.
    fn lateness(&self, length: Duration, way: Way) -> Result<f64> {
        let (end, is_watching) =
            (self.end.on_host().expect("it is pinned"), AtomicBool::new(false));
        end.store(0, Release);
        thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                is_watching.store(true, Release);
                while end.load(Acquire) == 0 {
                    hint::spin_loop();
                }
                Instant::now()
            });
            while !is_watching.load(Acquire) {
                thread::yield_now();
            }
            let woken = self.run(length, way).inspect_err(|_| end.store(1, Release))?;
            Ok(woken.duration_since(watcher.join().expect("it does not panic")).as_nanos() as f64)
        })
    }
}

pub(crate) fn wake_up(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    let (job, mut rows) = (Job::new(arena)?, Vec::new());
    // Microseconds. A length that changes at random gives no hint of when to spin.
    for (label, lengths) in [
        ("0.1 ms", 100..=100),
        ("2 ms", 2000..=2000),
        ("20 ms", 20_000..=20_000),
        ("2 to 20 ms", 2000..=20_000),
    ] {
        let mut contest = Contest::new(format!("{name} after {label}"), &arena.device, 1);
        for (name, way) in WAYS {
            let (mut random, lengths) = (fastrand::Rng::with_seed(0), lengths.clone());
            // A stream of its own, so that it learns nothing from the others.
            let job = Job { stream: arena.device.new_stream()?, ..job.clone() };
            contest.enter_timed(name, move || {
                job.lateness(Duration::from_micros(random.u64(lengths.clone())), way)
            });
        }
        rows.extend(contest.run_for(101));
    }
    Ok(rows)
}

/// Of all of the process's threads, in nanoseconds.
fn used_time() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for a write.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

pub(crate) fn processor_time(
    name: &'static str,
    arena: &Arena,
    _: &mut Criterion,
) -> Result<Vec<Row>> {
    let (job, mut rows) = (&Job::new(arena)?, Vec::new());
    for (length, rounds) in [(Duration::from_millis(20), 21), (Duration::from_secs(1), 3)] {
        let mut contest = Contest::new(format!("{name} in {length:?}"), &arena.device, 1);
        for (name, way) in WAYS {
            let job = Job { stream: arena.device.new_stream()?, ..job.clone() };
            contest.enter_timed(name, move || {
                let before = used_time();
                job.run(length, way).map(|_| used_time() - before)
            });
        }
        contest.enter_timed("no work, and a thread asleep", move || {
            let before = used_time();
            thread::sleep(length);
            Ok(used_time() - before)
        });
        rows.extend(contest.run_for(rounds));
    }
    Ok(rows)
}
