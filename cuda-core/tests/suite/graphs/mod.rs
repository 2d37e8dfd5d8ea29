//! Graphs.

mod arenas;
mod capture;
mod changing_fills;
mod changing_options;
mod conditionals;
mod executables;
mod explicit;
mod forks;
mod options;
mod steps;
mod unwritten;
mod unwritten_across_graphs;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, DeviceSlice, Graph, Grid, Node, Result, Stream, Task};

use crate::fixture::*;

fn zeros<const N: usize>(stream: &Stream) -> [Buffer<u32>; N] {
    [(); N].map(|()| Buffer::zeros(stream, 64).unwrap())
}

/// The value that all elements have.
#[track_caller]
fn value(stream: &Stream, buffer: &DeviceSlice<u32>) -> u32 {
    let values = buffer.to_vec(stream).unwrap();
    assert!(values.iter().all(|&value| value == values[0]), "{values:?}");
    values[0]
}

fn adding(values: &mut DeviceSlice<u32>, amount: u32) -> Task {
    let n = values.len();
    // SAFETY: the kernel touches `n` values.
    unsafe { Task::kernel(&KERNELS.add, Grid::cover(n, 64), (values, amount, n as u32)) }.unwrap()
}

fn run(graph: &Graph, stream: &Stream) {
    graph.instantiate().unwrap().launch(stream).unwrap();
}

/// Each edge, by the places of its nodes among `nodes`, sorted.
fn edges(graph: &Graph, nodes: &[Node]) -> Vec<(usize, usize)> {
    let place = |node| nodes.iter().position(|&known| known == node);
    let edges =
        graph.edges().unwrap().into_iter().filter_map(|(from, to)| place(from).zip(place(to)));
    let mut edges = Vec::from_iter(edges);
    edges.sort();
    edges
}

/// A callback, and how often it has run. The callback holds the count's other handle.
fn counter() -> (impl FnMut() + Send + 'static, Arc<AtomicU32>) {
    let count = Arc::new(AtomicU32::new(0));
    let own = count.clone();
    (move || _ = own.fetch_add(1, SeqCst), count)
}

/// Sets the elements as another library would, which ours knows nothing of.
fn foreign_fill(stream: &Stream, to: &mut DeviceSlice<u32>, value: u32) -> Result<()> {
    // SAFETY: each test keeps `to` alive, and has a call of ours use it on the same stream.
    in_context(|| unsafe { sys::cuMemsetD32Async(to.address(), value, to.len(), stream.as_raw()) })
}

/// Makes a raw call with the device's context current, which a strict driver needs.
fn in_context(call: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: the context is live, and is the one that is popped.
    unsafe {
        sys::cuCtxPushCurrent_v2(device().as_raw())?;
        call().and(sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()))
    }
}
