//! A device's memory budget, and the helpers that its tests share.
//!
//! A budget belongs to the whole process, so each test has a process of its own.

mod arenas;
mod default_resource;
mod full_device;
mod limit;

use cuda_core::{Buffer, ErrorKind, MemoryBudget, PinnedMemory, Result, Steps, Stream, VirtualVec};
use cuda_sim::isolate;

use crate::errors::assert_fails;
use crate::fixture::*;

/// Runs `test` in a new process, whose default resource is the pool and whose budget has `limit`.
fn with_budget(limit: Option<usize>, test: impl FnOnce(MemoryBudget, Stream)) {
    isolate(&[("CUDA_CORE_MEMORY", "pool".as_ref())], || {
        let [stream] = streams();
        let budget = MemoryBudget::of(&device());
        budget.set_limit(limit);
        test(budget, stream);
    });
}

fn allocate(stream: &Stream, bytes: usize) -> Result<Buffer<u8>> {
    Buffer::uninit(stream, bytes)
}

fn vector(bytes: usize) -> Result<VirtualVec<u8>> {
    let mut vector = VirtualVec::new(&device(), 1 << 30)?;
    vector.grow_uninit(bytes)?;
    Ok(vector)
}

/// Runs a step with a temporary of `bytes`, and checks that the temporary's end can be used.
fn step_with_temporary(steps: &mut Steps, stream: &Stream, bytes: usize) -> Result<()> {
    let mut result = Buffer::<u8>::zeros_in(stream, 4, PinnedMemory::new(&device()))?;
    steps.run(stream, |stream| {
        let mut temporary = allocate(stream, bytes)?;
        temporary.slice_mut(bytes - 4..)?.fill(stream, 7)?;
        result.copy_from(stream, &temporary.slice(bytes - 4..)?)
    })?;
    assert_eq!(*result.read()?, [7; 4]);
    Ok(())
}
