//! Tests of the pool, including its reuse of memory that queued work still uses, and the helpers
//! that they share.

mod blocks;
mod footprint;
mod limits;
mod streams;
mod threads;

use cuda_core::{Buffer, DeviceMemory, Pool, PoolBuilder, Stream};

use crate::fixture::*;

/// Returns builders for both kinds of pool: one that maps its own memory, and one that takes slabs
/// from an upstream resource.
fn both_backings() -> [PoolBuilder; 2] {
    [Pool::builder(&device()), Pool::builder(&device()).upstream(DeviceMemory::new(&device()))]
}

/// Returns a pool of each kind that starts with `bytes` and cannot grow.
fn fixed_size_pools(bytes: usize) -> [Pool; 2] {
    both_backings().map(|options| options.initial_size(bytes).limit(bytes).build().unwrap())
}

fn try_allocate(pool: &Pool, stream: &Stream, bytes: usize) -> cuda_core::Result<Buffer<u8>> {
    Buffer::uninit_in(stream, bytes, pool.clone())
}

#[track_caller]
fn allocate(pool: &Pool, stream: &Stream, bytes: usize) -> Buffer<u8> {
    try_allocate(pool, stream, bytes).unwrap()
}

/// Queues writes of `value` to the first and the last four bytes of `buffer`, and returns the
/// buffer.
fn mark(stream: &Stream, mut buffer: Buffer<u8>, value: u8) -> Buffer<u8> {
    for start in [0, buffer.len() - 4] {
        buffer.slice_mut(start..start + 4).unwrap().fill(stream, value).unwrap();
    }
    buffer
}

/// Asserts that the first and the last four bytes of `buffer` hold `value`.
#[track_caller]
fn assert_marked(stream: &Stream, buffer: &Buffer<u8>, value: u8) {
    for start in [0, buffer.len() - 4] {
        assert_eq!(buffer.slice(start..start + 4).unwrap().to_vec(stream).unwrap(), [value; 4]);
    }
}

/// Holds back all of `streams` with one gate. A gate for each would not work, because the driver
/// runs host callbacks one at a time.
fn hold_back(streams: &[&Stream]) -> Gate {
    let gate = Gate::close(streams[0]);
    let event = device().new_event().unwrap();
    event.record(streams[0]).unwrap();
    for stream in &streams[1..] {
        stream.wait(&event).unwrap();
    }
    gate
}

fn held_bytes(pool: &Pool) -> usize {
    pool.statistics().held_bytes
}
