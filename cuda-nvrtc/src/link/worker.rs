//! Chooses the thread that a link runs on, to work around two bugs in nvJitLink.
//!
//! 1. When nvJitLink 12.4 or 13.0 reports a "bad input", it fails to release a lock, and any later
//!    link on another thread hangs forever. So links run one at a time, and after such a failure
//!    all of them run on the thread that holds the lock.
//! 2. On a thread that has linked before, version 13.0 can crash if an input has an error. So until
//!    the first bug strikes, each link gets a new thread.

use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::{process, thread};

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::nvrtc::Installation;
use cuda_sys::{Error, ErrorKind, Result, ext};

use crate::foreign;

type Task = Box<dyn FnOnce() + Send>;

/// The thread that holds nvJitLink's leaked lock, if any. This mutex is held during every link.
static LOCK_HOLDER: Mutex<Option<Worker>, { rank::LINK_WORKER }> = Mutex::new(None);

/// Runs `link` on a worker thread, and blocks until it has finished. `leaked_lock` tells from the
/// result whether nvJitLink may have failed to release its lock.
pub(super) fn run<R: Send + 'static>(
    link: impl FnOnce() -> R + Send + 'static,
    leaked_lock: impl FnOnce(&R) -> bool,
) -> Result<R> {
    let mut holder = LOCK_HOLDER.lock();
    if let Some(worker) = &*holder {
        return worker.run(link);
    }
    let worker = Worker::start()?;
    let result = worker.run(link);
    if result.as_ref().is_ok_and(leaked_lock) {
        *holder = Some(worker);
    } else {
        worker.stop();
    }
    result
}

struct Worker {
    tasks: Sender<Task>,
    thread: JoinHandle<()>,
    /// The process that started the thread. A forked child does not inherit the thread.
    process_id: u32,
}

impl Worker {
    fn start() -> Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let thread = thread::Builder::new()
            .name("nvJitLink".into())
            .spawn(move || queue.iter().for_each(|task| task()))
            .map_err(|error| Error::from(error).context("starting the linker's thread"))?;
        Ok(Self { tasks, thread, process_id: process::id() })
    }

    fn run<R: Send + 'static>(&self, link: impl FnOnce() -> R + Send + 'static) -> Result<R> {
        if self.process_id != process::id() {
            let message = "nothing can be linked in the child of a `fork` that happened after \
                           nvJitLink had rejected an input; start a new program with `exec`";
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        // The choice of installation is thread-local, so pass it on to the worker.
        let nvrtc = Installation::get()?;
        let (sender, receiver) = mpsc::channel();
        let task = move || {
            let result = foreign::call(|| ext::with_compiler(nvrtc, link));
            let _ = sender.send(result);
        };
        // If the worker has died, the task is dropped with its sender, so `recv` fails.
        let _ = self.tasks.send(Box::new(task));
        receiver.recv().map_err(|_| Error::new(ErrorKind::Other, "the linker's thread died"))?
    }

    /// Waits for the thread to end. The thread runs nvJitLink's thread-local destructors as it
    /// ends, so `exit` and `fork` are not safe until then.
    fn stop(self) {
        drop(self.tasks);
        let _ = self.thread.join();
    }
}
