//! The thread that a link runs on. Two faults of nvJitLink 12.4 and 13.0 decide that.
//!
//! When it calls an input bad, it keeps a lock, and a link on any other thread then hangs for good.
//! So links take turns, and from then on they all go to that thread. But 13.0 can crash over an
//! error in an input on a thread that has linked before. So until then each link has a new thread.

use std::sync::Mutex;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::{process, thread};

use cuda_sys::ext;

use crate::sync::lock;
use crate::{Error, ErrorKind, Installation, Result, foreign};

type Task = Box<dyn FnOnce() + Send>;

/// The thread that has nvJitLink's lock, if one does.
static HOLDER: Mutex<Option<Worker>> = Mutex::new(None);

/// Runs `link`. `keeps_lock` tells from its result whether nvJitLink may have done so.
pub(super) fn run<R: Send + 'static>(
    link: impl FnOnce() -> R + Send + 'static,
    keeps_lock: impl FnOnce(&R) -> bool,
) -> Result<R> {
    let mut holder = lock(&HOLDER);
    if let Some(worker) = &*holder {
        return worker.run(link);
    }
    let worker = Worker::start()?;
    let result = worker.run(link);
    if result.as_ref().is_ok_and(keeps_lock) {
        *holder = Some(worker);
    } else {
        worker.stop();
    }
    result
}

struct Worker {
    tasks: Sender<Task>,
    thread: JoinHandle<()>,
    /// The id of the process that has the thread. A forked child does not inherit the thread.
    process: u32,
}

impl Worker {
    fn start() -> Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let thread = thread::Builder::new()
            .name("nvJitLink".into())
            .spawn(move || queue.iter().for_each(|task| task()))
            .map_err(|error| Error::from(error).context("starting a thread to link on"))?;
        Ok(Self { tasks, thread, process: process::id() })
    }

    fn run<R: Send + 'static>(&self, link: impl FnOnce() -> R + Send + 'static) -> Result<R> {
        if self.process != process::id() {
            let message = "nothing can be linked in the child of a `fork` that happened after \
                           nvJitLink had refused an input; start a new program with `exec`";
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        let (nvrtc, (report, result)) = (Installation::get()?, mpsc::channel());
        let link = move || ext::with_compiler(nvrtc, link);
        // If the task is not run, it is dropped, and the wait ends.
        let _ = self.tasks.send(Box::new(move || _ = report.send(foreign::call(link))));
        result.recv().map_err(|_| Error::new(ErrorKind::Other, "the linker's thread died"))?
    }

    /// Waits for the thread to end. It runs nvJitLink's thread-local destructors as it ends, so
    /// an `exit` or a `fork` is not safe any earlier.
    fn stop(self) {
        drop(self.tasks);
        let _ = self.thread.join();
    }
}
