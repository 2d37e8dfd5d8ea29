//! The process's one machine: its lock, the thread that tends it, and its verdict at exit.

use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{env, io, ptr, thread};

use crate::world::{Marker, World};
use crate::{Machine, calls};

/// The exit status of a process that has reports.
const FAILED: i32 = 66;

/// How long the host may wait for what only the test can end.
const PATIENCE: Duration = Duration::from_secs(10);

static WORLD: OnceLock<Mutex<World>> = OnceLock::new();
/// How many threads are waiting for the lock.
static CONTENDERS: AtomicUsize = AtomicUsize::new(0);
/// For threads that wait for work which cannot run yet.
static CHANGED: Condvar = Condvar::new();
/// For the tender, when a host function is queued.
static SUMMONED: Condvar = Condvar::new();
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Makes the simulator this process's driver. Call it before any use of CUDA; more calls do
/// nothing.
///
/// If the variable `CUDA_CORE_DRIVER` names a driver, that is used instead. So the same tests run
/// on a GPU under `CUDA_CORE_DRIVER=libcuda.so.1`.
///
/// Reports go to standard error, and make the process exit with status 66 when it ends. The
/// variables `CUDA_SIM_*` describe the machine.
///
/// # Panics
///
/// If the process has loaded another driver already.
pub fn init() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if env::var_os("CUDA_CORE_DRIVER").is_none_or(|file| file.is_empty())
            && WORLD.get().is_none()
        {
            install(None);
        }
    });
}

pub(crate) fn install(machine: Option<Machine>) {
    // SAFETY: each of the simulator's functions is checked against the bindings' type for it.
    let installed = unsafe { cuda_sys::driver::install(calls::symbol) };
    assert!(installed.is_ok(), "CUDA was used before the simulator was set up");
    WORLD.get_or_init(|| start(machine));
}

/// Ignores poison, since the verdict at exit needs the locks after a test has panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

/// Past the test harness, which would hide what a passing test prints.
pub(crate) fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("cuda-sim: {message}\n").as_bytes());
}

fn start(machine: Option<Machine>) -> Mutex<World> {
    extern "C" fn forked() {
        IS_FORKED.store(true, Relaxed);
    }
    // SAFETY: both are plain functions that do not unwind.
    unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        libc::atexit(give_verdict);
    }
    thread::spawn(tend);
    Mutex::new(World::new(machine.map_or_else(Machine::from_variables, Ok)))
}

extern "C" fn give_verdict() {
    if is_forked() {
        return;
    }
    let mut world = Locked::new();
    world.has_exited = true;
    world.settle();
    if world.machine.reports_leaks {
        world.leaks().into_iter().for_each(|leak| world.report(leak));
    }
    let count = world.reports.iter().filter(|report| report.is_failure()).count();
    if count > 0 {
        say(format!("the run fails, with {count} report(s) above; its seed was {}", world.seed));
        // SAFETY: null flushes every C stream, and the process is ending anyway.
        unsafe {
            libc::fflush(ptr::null_mut());
            libc::_exit(FAILED);
        }
    }
}

/// Work runs inside driver calls, as the seed says. This runs it for a host that has stopped
/// calling, since that may be waiting for a host function or watching pinned memory.
fn tend() {
    WORLD.wait();
    let mut world = Locked::new();
    loop {
        let quiet = Duration::from_millis(if world.host_functions > 0 { 1 } else { 1000 });
        if world.last_call.elapsed() >= quiet && world.advance() {
            world.give_way();
        } else {
            world.sleep(&SUMMONED, quiet);
        }
    }
}

pub(crate) fn summon_tender() {
    SUMMONED.notify_one();
}

/// The world, locked. It is None only within a method that lets go of it for a while.
pub(crate) struct Locked(Option<MutexGuard<'static, World>>);

impl Locked {
    pub(crate) fn new() -> Self {
        let world = WORLD.get_or_init(|| start(None));
        CONTENDERS.fetch_add(1, Relaxed);
        let guard = lock(world);
        CONTENDERS.fetch_sub(1, Relaxed);
        Self(Some(guard))
    }

    /// Runs work until `marker` is reached. Other threads may change anything meanwhile.
    pub(crate) fn wait_for(&mut self, marker: &Marker) {
        let mut stuck_since = None;
        while marker.get().is_none() {
            if self.advance() {
                stuck_since = None;
                self.give_way();
            } else if stuck_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                stuck_since = None;
                self.break_holds();
            } else {
                self.sleepers += 1;
                self.sleep(&CHANGED, PATIENCE);
                self.sleepers -= 1;
            }
        }
    }

    /// Runs work until another process has made `is_done` true.
    pub(crate) fn poll(&mut self, is_done: impl Fn() -> bool) {
        while !is_done() {
            if self.advance() {
                self.give_way()
            } else {
                self.sleep(&CHANGED, Duration::from_millis(1))
            }
        }
    }

    /// Runs all the work that can run, unless there seems to be no end to it.
    pub(crate) fn settle(&mut self) {
        let started = Instant::now();
        while started.elapsed() < PATIENCE && self.advance() {
            self.give_way();
        }
    }

    fn wake_sleepers(&mut self) {
        if self.sleepers > 0 && std::mem::take(&mut self.has_changed) {
            CHANGED.notify_all();
        }
    }

    /// Lets other threads in, which a spinning kernel may be waiting for.
    fn give_way(&mut self) {
        self.wake_sleepers();
        if CONTENDERS.load(Relaxed) > 0 || self.sleepers > 0 {
            self.0 = None;
            thread::sleep(Duration::from_micros(1));
            *self = Self::new();
        }
    }

    fn sleep(&mut self, until: &Condvar, at_most: Duration) {
        self.wake_sleepers();
        let guard = self.0.take().expect("it is locked");
        self.0 = Some(until.wait_timeout(guard, at_most).unwrap_or_else(PoisonError::into_inner).0);
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.wake_sleepers();
        }
    }
}

impl Deref for Locked {
    type Target = World;
    fn deref(&self) -> &World {
        self.0.as_ref().expect("it is locked")
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut World {
        self.0.as_mut().expect("it is locked")
    }
}
