//! What queued work is, and running one piece of it.

use std::ffi::c_void;
use std::sync::{Arc, Weak};
use std::{mem, ptr, slice, thread};

use cuda_sys::driver::{CUresult, CUstream};

use super::queues::{Reached, Work};
use super::replay::Branch;
use super::{Clock, Context, Handle, Marker, World};
use crate::ReportKind;
use crate::memory::{Accessor, Reach};
use crate::process::Locked;
use crate::ptx::{Access, Cause, Fault, Grid, Launch, Progress};
use crate::report::{Failure, Status};

/// Bytes that a copy or a fill moves in a simulated nanosecond, and at a time.
const BANDWIDTH: usize = 1000;
const PIECE: usize = 1 << 20;
/// Simulated nanoseconds between two looks at a value that is waited for.
const POLLING_TIME: u64 = 100_000;

#[derive(Clone)]
pub(crate) enum Action {
    /// With the life of its module.
    Kernel(Launch, Weak<()>),
    Copy {
        to: Target,
        from: Source,
        len: usize,
    },
    /// The pattern's length divides the address and `len`.
    Fill {
        to: u64,
        pattern: Vec<u8>,
        len: usize,
    },
    /// Goes on once the function is true of the number at the address and this one.
    WaitValue(u64, fn(u64, u64) -> bool, u64),
    WriteValue(u64, u64),
    /// A free in stream order.
    Free(u64),
    Host(HostFunction),
    /// A host function that has started.
    Calling,
    Record(Marker),
    Wait(Marker),
    Branch(Branch),
    Nothing,
}

#[derive(Clone)]
pub(crate) enum Source {
    Known(u64),
    /// Pageable memory, which was read when the copy was queued.
    Staged(Arc<[u8]>),
    /// Pageable memory that the program keeps valid until the copy is done.
    Pageable(u64),
}

#[derive(Clone)]
pub(crate) enum Target {
    Known(u64),
    /// As for a source.
    Pageable(u64),
}

/// The numbers are the program's pointers.
#[derive(Clone, Copy)]
pub(crate) enum HostFunction {
    Plain(unsafe extern "C" fn(*mut c_void), usize),
    /// This kind is called after a fault too.
    Callback(unsafe extern "C" fn(CUstream, CUresult, *mut c_void), Handle, usize),
}

impl World {
    pub(super) fn fault_of(&self, context: Handle) -> Option<CUresult> {
        self.contexts.find(context)?.fault
    }

    /// Runs the first work of a queue, or a slice of it.
    pub(super) fn run_first(&mut self, id: u64) {
        let queue = self.queue(id);
        let (context, mut clock) = (queue.context, mem::take(&mut queue.clock));
        let mut work = queue.work.pop_front().expect("it is due");
        clock.hear_host(work.serial);
        clock.pass(&work.stamp);

        let fault = self.fault_of(context);
        let mut progress = Progress::Done;
        if let Action::Branch(branch) = &mut work.action
            && self.take_branch(branch, context, &mut clock, work.serial)
        {
            progress = Progress::PausedUntil(0);
        }
        match &work.action {
            Action::Record(marker) => {
                _ = marker.set(Reached { clock: clock.clone(), time: self.now })
            }
            Action::Wait(marker) => {
                marker.get().into_iter().for_each(|reached| clock.join(&reached.clock))
            }
            &Action::Host(function) => {
                self.host_functions -= 1;
                if fault.is_none() || matches!(function, HostFunction::Callback(..)) {
                    self.show_host(&clock);
                    thread::spawn(move || call_back(id, function, fault));
                    (work.action, progress) = (Action::Calling, Progress::PausedUntil(0));
                }
            }
            &Action::Free(address) => {
                let freed = self.space.remove(address, "cuMemFreeAsync", 0);
                self.check_removal(&work.stamp, freed, &clock);
            }
            Action::Kernel(..)
            | Action::Copy { .. }
            | Action::Fill { .. }
            | Action::WaitValue(..)
            | Action::WriteValue(..)
                if fault.is_none() =>
            {
                progress = self.use_memory(&mut work, context, &clock);
            }
            _ => {}
        }

        self.has_changed = true;
        let queue = self.queue(id);
        (queue.clock, queue.wake) = (clock, 0);
        match progress {
            Progress::PausedUntil(time) => {
                queue.wake = time;
                queue.work.push_front(work);
            }
            Progress::Done if queue.is_closed => self.close_queue(id),
            Progress::Done => {}
        }
    }

    fn use_memory(&mut self, work: &mut Work, context: Handle, clock: &Clock) -> Progress {
        // Another thread may have queued this while the context was being destroyed.
        let Some(&Context { device, ref peers, .. }) = self.contexts.find(context) else {
            return Progress::Done;
        };
        // The work is out of its queue now, but may go back for another slice.
        let horizon = self.horizon().min(work.serial);
        let kernel = matches!(work.action, Action::Kernel(..)).then_some((context, device));
        let mut reach =
            Reach::new(&mut self.space, Accessor { stamp: &work.stamp, clock, kernel, peers });
        let outcome = match &work.action {
            Action::Kernel(launch, _) => {
                let grid = work.grid.get_or_insert_with(|| Box::new(Grid::new(launch.clone())));
                grid.run(&mut reach, &mut self.now)
                    .map_err(|fault| explain(fault, reach.take_refusal()))
            }
            Action::Copy { to, from, len } => {
                self.now += (len / BANDWIDTH) as u64;
                copy(&mut reach, to, from, *len).map(|()| Progress::Done)
            }
            Action::Fill { to, pattern, len } => {
                self.now += (len / BANDWIDTH) as u64;
                let run = pattern.repeat((*len).min(4096) / pattern.len());
                let fill = |_, bytes: &mut [u8]| {
                    bytes
                        .chunks_mut(run.len())
                        .for_each(|part| part.copy_from_slice(&run[..part.len()]));
                };
                reach.visit(*to, *len, Access::Write, fill).map(|()| Progress::Done)
            }
            &Action::WaitValue(address, holds, wanted) => {
                let mut found = [0; 8];
                let read = reach
                    .visit(address, 8, Access::AtomicRead, |_, bytes| found.copy_from_slice(bytes));
                read.map(|()| match holds(u64::from_ne_bytes(found), wanted) {
                    true => Progress::Done,
                    false => Progress::PausedUntil(self.now + POLLING_TIME),
                })
            }
            &Action::WriteValue(address, value) => {
                let write = |_, bytes: &mut [u8]| bytes.copy_from_slice(&value.to_ne_bytes());
                reach.visit(address, 8, Access::AtomicWrite, write).map(|()| Progress::Done)
            }
            _ => unreachable!("nothing else uses memory"),
        };
        reach.finish(horizon).into_iter().for_each(|race| self.report(race));
        outcome.unwrap_or_else(|failure| {
            self.contexts[context].fault = Some(failure.code);
            self.blame(&work.stamp, failure);
            Progress::Done
        })
    }
}

fn copy(reach: &mut Reach, to: &Target, from: &Source, len: usize) -> Status {
    let mut buffer = vec![0; len.min(PIECE)];
    for done in (0..len).step_by(PIECE) {
        let piece = &mut buffer[..PIECE.min(len - done)];
        let (at, len) = (|first: u64| first + done as u64, piece.len());
        match from {
            Source::Staged(bytes) => piece.copy_from_slice(&bytes[done..][..len]),
            // SAFETY: the program keeps the range valid, as the driver requires.
            &Source::Pageable(first) => piece.copy_from_slice(unsafe {
                slice::from_raw_parts(ptr::with_exposed_provenance(at(first) as usize), len)
            }),
            &Source::Known(first) => {
                reach.visit(at(first), len, Access::Read, |offset, bytes| {
                    piece[offset..][..bytes.len()].copy_from_slice(bytes);
                })?
            }
        }
        match *to {
            // SAFETY: as above.
            Target::Pageable(first) => unsafe {
                ptr::with_exposed_provenance_mut::<u8>(at(first) as usize)
                    .copy_from(piece.as_ptr(), len);
            },
            Target::Known(first) => {
                reach.visit(at(first), len, Access::Write, |offset, bytes| {
                    bytes.copy_from_slice(&piece[offset..][..bytes.len()]);
                })?
            }
        }
    }
    Ok(())
}

/// A trap or a failed assertion is the kernel's own way to fail, so it is no report.
fn explain(Fault { cause, place }: Fault, refusal: Option<Failure>) -> Failure {
    let (code, kind) = match (&cause, refusal) {
        (Cause::Refused, Some(refusal)) => return refusal.with(&format!("; in {place}")),
        (Cause::Trap, _) => return CUresult::CUDA_ERROR_LAUNCH_FAILED.into(),
        (Cause::Assertion(_), _) => {
            crate::process::say(format!("{place} {cause}"));
            return CUresult::CUDA_ERROR_ASSERT.into();
        }
        (Cause::Misaligned { .. }, _) => {
            (CUresult::CUDA_ERROR_MISALIGNED_ADDRESS, ReportKind::OutOfBounds)
        }
        (Cause::Undefined(_), _) => {
            (CUresult::CUDA_ERROR_LAUNCH_FAILED, ReportKind::UndefinedInKernel)
        }
        _ => (CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, ReportKind::OutOfBounds),
    };
    Failure::new(code, kind, format!("{cause}; in {place}"))
}

/// Runs the host function that is first in `queue`, on a thread of its own.
fn call_back(queue: u64, function: HostFunction, fault: Option<CUresult>) {
    Locked::new().thread().is_in_callback = true;
    // SAFETY: the program gave this function with this pointer, to be called so.
    unsafe {
        match function {
            HostFunction::Plain(function, data) => function(ptr::with_exposed_provenance_mut(data)),
            HostFunction::Callback(function, stream, data) => function(
                ptr::without_provenance_mut(stream),
                fault.unwrap_or(CUresult::CUDA_SUCCESS),
                ptr::with_exposed_provenance_mut(data),
            ),
        }
    }
    let mut world = Locked::new();
    let (number, serial) = (world.thread().number, world.serial);
    world.threads.remove(&number);
    // The function may have waited for the host, so later work follows all that the host has seen.
    world.queue(queue).clock.hear_host(serial);
    world.queue(queue).work[0].action = Action::Nothing;
    world.run_first(queue);
    crate::process::summon_tender();
}
