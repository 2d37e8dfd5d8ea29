//! Runs a queued kernel, and reports what went wrong in it.
//!
//! A programmatic launch may start once the kernel ahead of it has let it, and is ordered after
//! that kernel only from its `griddepcontrol.wait` on. Here it always starts late, but its accesses
//! before that wait are checked against an *early clock*, which has only the work that must have
//! finished.

use cuda_sys::driver::CUresult;

use super::objects::{QueuedWork, RunningKernel};
use super::state::World;
use super::work::Action;
use crate::clock::Clock;
use crate::memory::CheckedMemory;
use crate::ptx::{Cause, Fault, Grid, Hazard, HazardKind, Progress};
use crate::report::{self, Failure, Report, ReportKind, Status};

impl World {
    /// Starts `work` if it is a new kernel, and updates its queue's `early_clock`. The queue's
    /// `clock` does not include the work yet.
    pub(super) fn prepare_kernel(
        &self,
        work: &mut QueuedWork,
        clock: &Clock,
        early_clock: &mut Option<Clock>,
    ) {
        match &work.action {
            Action::Kernel { launch, .. } if work.kernel.is_none() => {
                let has_checks = self.config.has_kernel_checks.unwrap_or(true);
                let grid = Grid::new(launch.with_device_updates(), has_checks);
                let mut early_clock =
                    early_clock.take().filter(|_| launch.attributes.is_programmatic);
                if let Some(early_clock) = &mut early_clock {
                    early_clock.join_host(work.serial);
                }
                work.kernel =
                    Some(Box::new(RunningKernel { grid, start_clock: clock.clone(), early_clock }));
            }
            Action::Record(_) => {}
            Action::Wait(marker) => {
                if let (Some(early_clock), Some(reached)) = (early_clock, marker.get()) {
                    early_clock.join(&reached.clock);
                }
            }
            Action::WaitProgrammatically(marker) => {
                if let Some(reached) = marker.get() {
                    let theirs = reached.early_clock.as_ref().unwrap_or(&reached.clock);
                    early_clock.get_or_insert_with(|| clock.clone()).join(theirs);
                }
            }
            _ => *early_clock = None,
        }
    }

    /// Reports the hazards that `work` has had, if it is a kernel.
    pub(super) fn report_hazards(&mut self, work: &mut QueuedWork, has_ended: bool) {
        let Some(kernel) = &mut work.kernel else { return };
        let operation = &work.operation;
        for Hazard { kind, message } in kernel.grid.take_hazards(has_ended) {
            let report_kind = match kind {
                HazardKind::SharedRace | HazardKind::GlobalRace => ReportKind::Race,
                HazardKind::UnwrittenRead => ReportKind::UninitialisedRead,
            };
            let report = Report::new(report_kind, format!("{operation} {message}"));
            self.report(report.of_kernel(format!("{kind:?} in {}", operation.description)));
        }
    }

    /// Reports a kernel that has reached something which is not modelled. Its context stays usable.
    pub(super) fn stop_launch(&mut self, work: &QueuedWork, failure: Failure) {
        let operation = &work.operation;
        self.stopped_launches.push(operation.clone());
        if let Some(report) = failure.into_report(operation) {
            self.report(report.of_kernel(format!("NotModelled in {}", operation.description)));
        }
    }

    /// Fails if the host has just seen the end of a launch that was [stopped](Self::stop_launch).
    pub(crate) fn check_stopped_launches(&mut self) -> Status {
        let count = self.stopped_launches.len();
        self.stopped_launches.retain(|launch| !launch.was_seen_by(self.serial));
        if self.stopped_launches.len() < count {
            return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED.into());
        }
        Ok(())
    }
}

impl RunningKernel {
    /// Runs the kernel for a time slice.
    pub(super) fn run(&mut self, memory: &mut CheckedMemory, now: &mut u64) -> Status<Progress> {
        self.grid.run(memory, now).map_err(|fault| kernel_failure(fault, memory.take_failure()))
    }

    /// Returns what must have finished by the time that this kernel lets the next one start.
    pub(super) fn into_early_clock(self) -> Clock {
        match self.early_clock {
            Some(early_clock) if !self.grid.waits_before_later_kernels() => early_clock,
            _ => self.start_clock,
        }
    }
}

/// Converts a kernel's fault to an error code and a report. `access_failure` says why global memory
/// rejected an access, if it did.
///
/// A trap or a failed assertion gets no report, because the kernel chose to fail.
fn kernel_failure(Fault { cause, place }: Fault, access_failure: Option<Failure>) -> Failure {
    let (code, kind) = match (&cause, access_failure) {
        (Cause::InvalidGlobalAccess, Some(failure)) => {
            return failure.with_suffix(&format!("; in {place}"));
        }
        (Cause::Trap, _) => return CUresult::CUDA_ERROR_LAUNCH_FAILED.into(),
        (Cause::Assertion(_), _) => {
            report::print(format!("{place} {cause}"));
            return CUresult::CUDA_ERROR_ASSERT.into();
        }
        (Cause::Misaligned { .. }, _) => {
            (CUresult::CUDA_ERROR_MISALIGNED_ADDRESS, ReportKind::OutOfBounds)
        }
        (Cause::NotModelled(_), _) => (CUresult::CUDA_ERROR_NOT_SUPPORTED, ReportKind::NotModelled),
        (Cause::Undefined(_), _) => {
            (CUresult::CUDA_ERROR_LAUNCH_FAILED, ReportKind::UndefinedInKernel)
        }
        _ => (CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, ReportKind::OutOfBounds),
    };
    Failure::new(code, kind, format!("{cause}; in {place}"))
}
