//! The thread that a link runs on. Two faults of nvJitLink 12.4 and 13.0 decide that.
//!
//! When it calls an input bad, it keeps a lock, and a link on any other thread then hangs for good.
//! So links take turns, and from then on they all go to that thread. But 13.0 can crash over an
//! error in an input on a thread that has linked before. So until then each link has a new thread.

use std::sync::Mutex;
use std::sync::mpsc::{self, Sender};
use std::thread;

use crate::sync::lock;
use crate::{Error, ErrorKind, Result, foreign};

type Task = Box<dyn FnOnce() + Send>;

/// The thread that has nvJitLink's lock, if one does.
static HOLDER: Mutex<Option<Sender<Task>>> = Mutex::new(None);

/// Runs `link`. `keeps_lock` tells from its result whether nvJitLink may have done so.
pub(super) fn run<R: Send + 'static>(
    link: impl FnOnce() -> R + Send + 'static,
    keeps_lock: impl FnOnce(&R) -> bool,
) -> Result<R> {
    let mut holder = lock(&HOLDER);
    let worker = holder.clone().map_or_else(start, Ok)?;
    let (report, result) = mpsc::channel();
    // If the task is not run, it is dropped, and the wait ends.
    let _ = worker.send(Box::new(move || _ = report.send(foreign::call(link))));
    let result =
        result.recv().map_err(|_| Error::new(ErrorKind::Other, "the linker's thread died"))?;
    if keeps_lock(&result) {
        *holder = Some(worker);
    }
    Ok(result)
}

/// The thread ends with the last sender.
fn start() -> Result<Sender<Task>> {
    let (worker, tasks) = mpsc::channel::<Task>();
    let started = thread::Builder::new()
        .name("nvJitLink".into())
        .spawn(move || tasks.iter().for_each(|task| task()));
    started.map_err(|error| Error::from(error).context("starting a thread to link on"))?;
    Ok(worker)
}
