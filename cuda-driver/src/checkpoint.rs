//! Moving a process's state off its GPUs, and back.
//!
//! The driver takes a process from running to locked, to checkpointed, to locked and to running
//! again. Each state but the first has a guard here, which offers the steps that are allowed in
//! that state, and whose drop takes the process back to running.

use std::marker::PhantomData;
use std::time::Duration;
use std::{fmt, mem};

use cuda_sys::driver::{self as sys, CUprocessState as RawState, CUresult};
use cuda_sys::{Error, ErrorKind, Result};

use crate::base::{
    CheckpointVeto, Rejected, capture_error, invalid, process, rejected, retry_once,
};
use crate::reclaim;

/// A process that uses CUDA, whose GPU state can be moved to its host memory and back. That frees
/// its GPUs for other programs, and lets a tool such as CRIU save the process.
///
/// This needs Linux and a driver for CUDA 12.8. With an older driver, the methods fail with
/// [`ErrorKind::Unsupported`]. They fail with [`ErrorKind::NotFound`] if the process does not
/// exist, cannot be accessed, or has not started CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    id: i32,
}

/// How far a [`Process`] is through a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProcessState {
    /// The process uses CUDA as usual.
    Running,
    /// Its queued work has finished, and its CUDA calls block.
    Locked,
    /// Its CUDA calls block, its device memory is saved in its host memory, and it holds no GPU.
    Checkpointed,
    /// A checkpoint or a restore has gone wrong, and the process cannot use CUDA any more.
    Failed,
}

impl Process {
    /// Refers to the process with this `id`, as [`std::process::Child::id`] gives it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if no process can have that id.
    pub fn new(id: u32) -> Result<Self> {
        match i32::try_from(id) {
            Ok(id @ 1..) => Ok(Self { id }),
            _ => Err(invalid(format!("{id} is not the id of a process"))),
        }
    }

    /// Refers to the calling process.
    pub fn current() -> Self {
        Self { id: std::process::id().cast_signed() }
    }

    /// Returns the process's state.
    ///
    /// # Errors
    ///
    /// Those of [every method](Self).
    #[doc(alias = "cuCheckpointProcessGetState")]
    pub fn state(&self) -> Result<ProcessState> {
        let mut state = RawState::CU_PROCESS_STATE_FAILED;
        // SAFETY: the pointer is valid for a write.
        self.call("asking about", |id| unsafe {
            sys::cuCheckpointProcessGetState(id, &mut state)
        })?;
        Ok(match state {
            RawState::CU_PROCESS_STATE_RUNNING => ProcessState::Running,
            RawState::CU_PROCESS_STATE_LOCKED => ProcessState::Locked,
            RawState::CU_PROCESS_STATE_CHECKPOINTED => ProcessState::Checkpointed,
            _ => ProcessState::Failed,
        })
    }

    /// Returns the id of the driver's thread that carries out these steps inside the process. A
    /// tool that freezes the process has to let that thread run.
    ///
    /// # Errors
    ///
    /// Those of [every method](Self).
    #[doc(alias = "cuCheckpointProcessGetRestoreThreadId")]
    pub fn restore_thread_id(&self) -> Result<u32> {
        let mut thread = 0;
        // SAFETY: the pointer is valid for a write.
        self.call("asking about", |id| unsafe {
            sys::cuCheckpointProcessGetRestoreThreadId(id, &mut thread)
        })?;
        Ok(thread.cast_unsigned())
    }

    /// Makes the process's CUDA calls block, and blocks until its queued work has finished.
    /// `Duration::MAX` waits without a limit.
    ///
    /// If a process locks itself, the calling thread would wait for itself in its next CUDA call.
    /// So while the guard lives, this library's calls on that thread fail with
    /// [`ErrorKind::Forbidden`], and what the thread drops is freed later. The thread must not call
    /// other CUDA libraries, or wait for a thread that uses CUDA.
    ///
    /// # Errors
    ///
    /// Those of [every method](Self), and these, none of which changes the process's state:
    ///
    /// - [`ErrorKind::NotReady`] if the work has not finished within `timeout`.
    /// - [`ErrorKind::InvalidArgument`] if the process is not running.
    /// - [`ErrorKind::Capture`] if a process locks itself on a thread that has a capture open.
    #[doc(alias = "cuCheckpointProcessLock", alias = "cuCtxGetFlags")]
    pub fn lock(&self, timeout: Duration) -> Result<LockedProcess> {
        self.check_can_guard()?;
        // To the driver, 0 means that there is no limit.
        let milliseconds = timeout.as_nanos().div_ceil(1_000_000).max(1).try_into().unwrap_or(0);
        let mut options =
            sys::CUcheckpointLockArgs { timeoutMs: milliseconds, ..Default::default() };
        // SAFETY: the options are valid, and their reserved fields are zero.
        self.call("locking", |id| unsafe { sys::cuCheckpointProcessLock(id, &mut options) })?;
        Ok(LockedProcess(Guard::new(*self)))
    }

    /// Takes over a process that was left locked, for example by a program that was killed.
    ///
    /// # Errors
    ///
    /// As for [`adopt_checkpoint`](Self::adopt_checkpoint).
    pub fn adopt_lock(&self) -> Result<LockedProcess> {
        self.adopt(ProcessState::Locked).map(LockedProcess)
    }

    /// Takes over a process that was [left](CheckpointedProcess::leave) checkpointed.
    ///
    /// # Errors
    ///
    /// Those of [every method](Self). [`ErrorKind::InvalidArgument`] if the process is in another
    /// state, or if it is this process and this thread has a guard for it already.
    pub fn adopt_checkpoint(&self) -> Result<CheckpointedProcess> {
        self.adopt(ProcessState::Checkpointed).map(CheckpointedProcess)
    }

    fn adopt(self, expected: ProcessState) -> Result<Guard> {
        self.check_can_guard()?;
        match self.state()? {
            state if state == expected => Ok(Guard::new(self)),
            state => Err(invalid(format!("process {} is {state}, not {expected}", self.id))),
        }
    }

    /// Fails unless this thread may have a guard for the process.
    fn check_can_guard(self) -> Result<()> {
        if self != Self::current() {
            // A restore needs an initialised driver, unless the GPU is in persistence mode.
            return process::init();
        }
        // This must not call `cuInit`, which blocks in a process that is locked.
        if process::has_locked_itself() {
            return Err(invalid("this thread has locked its process already"));
        }
        if process::is_capturing() {
            return Err(capture_error("a process cannot lock itself during a capture"));
        }
        Ok(())
    }

    /// Makes a driver call with the process's id, and explains its error. `doing` names the step.
    fn call(self, doing: &str, call: impl FnOnce(i32) -> Result<()>) -> Result<()> {
        if !process::has_locked_itself() || !process::is_running() {
            process::check()?;
        }
        call(self.id)
            .map_err(|error| explain(error).context(format!("{doing} process {}", self.id)))
    }
}

/// Says what the driver's codes mean when they come from these calls.
fn explain(error: Error) -> Error {
    let (kind, meaning) = match error.code().map(CUresult) {
        Some(CUresult::CUDA_ERROR_NOT_INITIALIZED) => {
            (ErrorKind::NotFound, "the process has not started CUDA")
        }
        Some(CUresult::CUDA_ERROR_OPERATING_SYSTEM) => {
            (ErrorKind::NotFound, "the process does not exist, or cannot be accessed")
        }
        Some(CUresult::CUDA_ERROR_ILLEGAL_STATE) => {
            (ErrorKind::InvalidArgument, "the process is not in the state that this step needs")
        }
        Some(CUresult::CUDA_ERROR_NOT_READY) => {
            (ErrorKind::NotReady, "the process's queued work did not finish in time")
        }
        Some(CUresult::CUDA_ERROR_NOT_SUPPORTED) => (
            ErrorKind::Unsupported,
            "the driver cannot do that here, as with a process that has managed or shared memory",
        ),
        _ => return error,
    };
    error.explained(kind, meaning)
}

/// A process that is [locked](Process::lock). Dropping this unlocks it.
#[derive(Debug)]
#[must_use = "the process is unlocked when this is dropped"]
pub struct LockedProcess(Guard);

impl LockedProcess {
    /// Copies the process's device memory to its host memory, and releases its GPUs. Blocks until
    /// that is done.
    ///
    /// # Errors
    ///
    /// Those of [every method](Process), and [`ErrorKind::Unsupported`] if the process has memory
    /// that the driver cannot save, such as managed memory. After an error, the process is
    /// unlocked.
    ///
    /// A process that checkpoints itself also fails with `Unsupported` if it has something that
    /// would not survive: anything that it shares with another process or a graphics API,
    /// write-combined memory, or a `DriverPool` or `VirtualMemory` on the host. **What another
    /// process or another library holds is not checked.**
    #[doc(alias = "cuCheckpointProcessCheckpoint")]
    pub fn checkpoint(self) -> Result<CheckpointedProcess> {
        if self.0.process == Process::current() {
            CheckpointVeto::check_there_is_none()?;
        }
        // SAFETY: the options are all reserved, and are zero.
        self.0.process.call("checkpointing", |id| unsafe {
            sys::cuCheckpointProcessCheckpoint(id, &mut Default::default())
        })?;
        Ok(CheckpointedProcess(self.0))
    }

    /// Lets the process use CUDA again. Unlike a drop, this reports an error.
    ///
    /// # Errors
    ///
    /// Those of [every method](Process).
    #[doc(alias = "cuCheckpointProcessUnlock")]
    pub fn unlock(self) -> Result<()> {
        self.0.unlock()?;
        self.0.disarm();
        Ok(())
    }
}

/// A process that is [checkpointed](LockedProcess::checkpoint). Dropping this restores and unlocks
/// it, and blocks meanwhile. If that restore fails, the process stays checkpointed until somebody
/// [adopts](Process::adopt_checkpoint) it.
#[derive(Debug)]
#[must_use = "the process is restored and unlocked when this is dropped"]
pub struct CheckpointedProcess(Guard);

impl CheckpointedProcess {
    /// Moves the process's state back onto its GPUs, and blocks until that is done. All its
    /// addresses and handles are as before.
    ///
    /// # Errors
    ///
    /// Those of [every method](Process), and [`ErrorKind::OutOfMemory`] if a GPU has too little free
    /// memory. The error gives this guard back. But driver 580 refuses any further try after it has
    /// run out of memory, so make sure that the memory is free first.
    #[doc(alias = "cuCheckpointProcessRestore")]
    pub fn restore(self) -> Result<LockedProcess, Rejected<Self>> {
        self.restore_onto(&[])
    }

    /// As [`restore`](Self::restore), but onto other GPUs of the same model. Each of `moves` is the
    /// UUID of an old GPU and that of its replacement. This needs a driver for CUDA 13.0.
    ///
    /// Unless `moves` is empty, it must name every GPU of the machine, even those that stay or
    /// that the process does not use. A [`Properties`](crate::Properties) that the process has read
    /// before keeps the old UUID.
    ///
    /// # Errors
    ///
    /// Those of `restore`, and [`ErrorKind::InvalidArgument`] if the driver rejects `moves`.
    pub fn restore_onto(
        self,
        moves: &[([u8; 16], [u8; 16])],
    ) -> Result<LockedProcess, Rejected<Self>> {
        match self.0.restore(moves) {
            Ok(()) => Ok(LockedProcess(self.0)),
            Err(error) => Err(rejected(error, self)),
        }
    }

    /// Leaves the process checkpointed, so that this program or another can
    /// [adopt](Process::adopt_checkpoint) it later. Its CUDA calls block until then.
    pub fn leave(self) {
        self.0.disarm();
    }
}

/// Takes a process back to running when it is dropped.
#[derive(Debug)]
struct Guard {
    process: Process,
    /// A thread that locks its own process is marked, so the guard must stay on that thread.
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Guard {
    fn new(process: Process) -> Self {
        if process == Process::current() {
            process::set_locked_itself(Some(reclaim::defer));
        }
        Self { process, stays_on_its_thread: PhantomData }
    }

    fn restore(&self, moves: &[([u8; 16], [u8; 16])]) -> Result<()> {
        if !moves.is_empty() && process::driver_version_number()? < 13_000 {
            // An older driver has reserved bytes in place of the list.
            let message = "restoring onto other GPUs needs a driver for CUDA 13.0";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let uuid = |bytes: [u8; 16]| sys::CUuuid { bytes: bytemuck::cast(bytes) };
        let pair =
            |&(old, new)| sys::CUcheckpointGpuPair { oldUuid: uuid(old), newUuid: uuid(new) };
        let mut pairs: Vec<_> = moves.iter().map(pair).collect();
        let mut options = sys::CUcheckpointRestoreArgs::default();
        if !pairs.is_empty() {
            options.gpuPairs = pairs.as_mut_ptr();
            options.gpuPairsCount = pairs.len() as u32;
        }
        // SAFETY: the list is as long as its count, and the reserved fields are zero.
        self.process
            .call("restoring", |id| unsafe { sys::cuCheckpointProcessRestore(id, &mut options) })
    }

    fn unlock(&self) -> Result<()> {
        // SAFETY: the options are all reserved, and are zero.
        self.process.call("unlocking", |id| unsafe {
            sys::cuCheckpointProcessUnlock(id, &mut Default::default())
        })
    }

    /// Asks for the state first, because a step that failed may have changed it.
    fn resume(&self) -> Result<()> {
        match self.process.state()? {
            ProcessState::Checkpointed => self.restore(&[]).and_then(|()| self.unlock()),
            ProcessState::Locked => self.unlock(),
            ProcessState::Running | ProcessState::Failed => Ok(()),
        }
    }

    /// Gives up the guard, and leaves the process as it is.
    fn disarm(self) {
        self.unmark_thread();
        mem::forget(self);
    }

    fn unmark_thread(&self) {
        if self.process == Process::current() {
            process::set_locked_itself(None);
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = retry_once(|| self.resume());
        self.unmark_thread();
    }
}

impl fmt::Display for ProcessState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running",
            Self::Locked => "locked",
            Self::Checkpointed => "checkpointed",
            Self::Failed => "failed",
        })
    }
}
