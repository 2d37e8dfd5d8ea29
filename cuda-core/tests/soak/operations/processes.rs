//! Operations on whole processes: sharing memory with another one, and checkpointing this one.

use std::time::Duration;

use cuda_core::{
    Buffer, Descriptor, DeviceMemory, DeviceSlice, ErrorKind, Process, ProcessState, Stream,
};

use crate::executor::block_on;
use crate::failure::{Outcome, allow_error, compare, ensure};
use crate::memory::REACHABLE;
use crate::model::Span;
use crate::peer::PEER_BYTES;
use crate::program::Program;
use crate::world::Mode;

/// A lock times out if a stream waits for a signal that a blocked thread was about to set.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// Has the peer invert some memory of this process, which it opens through an IPC handle.
pub(super) fn export_ipc_handle(program: &mut Program) -> Outcome {
    let Mode::Sharing(peer) = program.world.mode else { unreachable!("the mode fits") };
    let (first, second) = (program.stream(), program.stream());
    let span = program.memory.choose_span(&mut program.rng, REACHABLE, PEER_BYTES);
    let offset = program.rng.in_range(..PEER_BYTES);
    program.note(format_args!("with a copy of {span:?} at {offset}"));
    let source = DeviceMemory::new(program.world.device);
    let mut buffer = Buffer::uninit_in(&first, offset + span.len, source)?;
    let mut shared = buffer.slice_mut(offset..)?;
    shared.copy_from(&first, &*program.memory.view(span)?)?;

    // SAFETY: the memory is not used or freed until the peer has closed it.
    let (handle, offset) = unsafe { Descriptor::of_buffer(&shared) }?.to_ipc_handle()?;
    let descriptor = Descriptor::from_ipc_memory(&handle, offset, span.len)?;
    let found = peer.lock().unwrap().invert(&descriptor, span.len)?;
    compare(span, &found, program.memory.model.get(span))?;
    copy_back_inverted(program, &second, &shared, span)
}

/// Opens some of the peer's memory through an IPC handle, has the peer invert it, and closes it while
/// work on it is queued.
pub(super) fn open_ipc_handle(program: &mut Program) -> Outcome {
    let Mode::Sharing(peer) = program.world.mode else { unreachable!("the mode fits") };
    let (first, second) = (program.stream(), program.stream());
    let span = program.memory.choose_span(&mut program.rng, REACHABLE, PEER_BYTES);
    let offset = program.rng.in_range(..=PEER_BYTES - span.len);
    program.note(format_args!("for a copy of {span:?} at {offset}"));

    let peer = peer.lock().unwrap();
    let (handle, start) = peer.memory.to_ipc_handle()?;
    let descriptor = Descriptor::from_ipc_memory(&handle, start + offset, span.len)?;
    // SAFETY: the memory lives as long as the peer. The lock keeps other threads away from it, and
    // this thread waits for its work before it asks the peer and before it gives up the lock.
    let mut shared = unsafe { descriptor.open::<u8>(program.world.device) }?;
    shared.copy_from(&first, &*program.memory.view(span)?)?;
    block_on(first.finished())?;
    let found = peer.invert(&peer.memory, PEER_BYTES)?;
    compare(span, &found[offset..][..span.len], program.memory.model.get(span))?;
    copy_back_inverted(program, &second, &shared, span)?;
    drop(shared);
    Ok(block_on(second.finished())?)
}

/// Copies `shared`, in which the peer has inverted the bytes of `span`, back to `span`.
fn copy_back_inverted(
    program: &mut Program,
    stream: &Stream,
    shared: &DeviceSlice<u8>,
    span: Span,
) -> Outcome {
    program.memory.view_mut(span)?.copy_from(stream, shared)?;
    program.memory.model.get_mut(span).iter_mut().for_each(|byte| *byte = !*byte);
    Ok(())
}

/// Checkpoints and restores the process, whatever its other threads are doing. That may not change
/// a value. The library refuses while some thread has a vector on the host, or a semaphore.
pub(super) fn checkpoint(program: &mut Program) -> Outcome {
    let Mode::Checkpoints(count) = program.world.mode else { unreachable!("the mode fits") };
    let mut count = count.lock().unwrap();
    let Some(locked) = allow_error(ErrorKind::NotReady, Process::current().lock(LOCK_TIMEOUT))?
    else {
        program.note("the lock has timed out");
        return Ok(());
    };
    let Some(checkpointed) = allow_error(ErrorKind::Unsupported, locked.checkpoint())? else {
        program.note("which is refused");
        return Ok(());
    };
    if program.rng.one_in(2) {
        checkpointed.restore().map_err(cuda_core::Error::from)?.unlock()?;
    } else {
        program.note("whose guard is dropped");
        drop(checkpointed);
        let state = Process::current().state()?;
        ensure(state == ProcessState::Running, || format!("the process is left {state}"))?;
    }
    *count += 1;
    Ok(())
}
