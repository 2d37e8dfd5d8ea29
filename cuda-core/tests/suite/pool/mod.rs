//! The pool, and reuse of memory that is still in use.

mod blocks;
mod limits;
mod streams;
mod threads;

use cuda_core::{Buffer, DeviceMemory, Pool, PoolBuilder, Stream};

use crate::fixture::*;

/// Options for a pool that maps its memory, and for one that takes slabs.
fn both_backings() -> [PoolBuilder; 2] {
    [Pool::builder(&device()), Pool::builder(&device()).upstream(DeviceMemory::new(&device()))]
}

/// Pools of each backing that have all their memory from the start.
fn fixed(bytes: usize) -> [Pool; 2] {
    both_backings().map(|options| options.initial_size(bytes).limit(bytes).build().unwrap())
}

fn try_take(pool: &Pool, stream: &Stream, bytes: usize) -> cuda_core::Result<Buffer<u8>> {
    Buffer::uninit_in(stream, bytes, pool.clone())
}

#[track_caller]
fn take(pool: &Pool, stream: &Stream, bytes: usize) -> Buffer<u8> {
    try_take(pool, stream, bytes).unwrap()
}

/// Queues writing `value` to both ends.
fn mark(stream: &Stream, mut buffer: Buffer<u8>, value: u8) -> Buffer<u8> {
    for start in [0, buffer.len() - 4] {
        buffer.slice_mut(start..start + 4).unwrap().fill(stream, value).unwrap();
    }
    buffer
}

#[track_caller]
fn assert_marked(stream: &Stream, buffer: &Buffer<u8>, value: u8) {
    for start in [0, buffer.len() - 4] {
        assert_eq!(buffer.slice(start..start + 4).unwrap().to_vec(stream).unwrap(), [value; 4]);
    }
}

/// Holds back all of `streams`, with one callback, since the driver runs those one at a time.
fn stall(streams: &[&Stream]) -> Gate {
    let gate = Gate::close(streams[0]);
    let event = device().new_event().unwrap();
    event.record(streams[0]).unwrap();
    streams[1..].iter().for_each(|stream| stream.wait(&event).unwrap());
    gate
}

fn held(pool: &Pool) -> usize {
    pool.statistics().held_bytes
}
