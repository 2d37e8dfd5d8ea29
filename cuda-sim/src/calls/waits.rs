//! Blocks the host until queued work has finished.

use crate::process::Locked;
use crate::report::Status;
use crate::sync::lock;
use crate::table::Handle;
use crate::world::{Marker, World};

/// Waits for all work of a stream that is not being captured.
pub(super) fn wait_for_stream(world: &mut Locked, stream: Handle) -> Status {
    let context = world.streams[stream].context;
    let queue = world.prepare_queue(stream)?;
    let marker = world.enqueue_marker(queue);
    wait_for_markers(world, &[marker], context)
}

/// Waits until all `markers` are reached, and orders later work after them. Fails if `context` has
/// faulted or was destroyed meanwhile.
pub(super) fn wait_for_markers(world: &mut Locked, markers: &[Marker], context: Handle) -> Status {
    for marker in markers {
        world.wait_for(marker);
        world.observe_marker(marker);
    }
    trim_pools(world);
    world.usable_context(context)?;
    world.check_stopped_launches()
}

/// Waits for all work of `context`, as a real driver does before it frees something. `cuda.h` does
/// not promise that wait, so it does not order later work.
pub(super) fn drain_context(world: &mut Locked, context: Handle) {
    for marker in world.enqueue_context_markers(context) {
        world.wait_for(&marker);
    }
}

/// Trims every pool to its release threshold, as the driver does whenever the host synchronises.
fn trim_pools(world: &World) {
    for (_, pool) in world.pools.iter() {
        let mut pool = lock(pool);
        let threshold = pool.release_threshold as usize;
        pool.trim_to(threshold);
    }
}
