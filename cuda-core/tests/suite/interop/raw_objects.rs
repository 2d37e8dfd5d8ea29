//! Giving a buffer away as an address, and taking another library's kernels and graphs.

use std::ptr;
use std::sync::Arc;

use cuda_core::sys::driver as sys;
use cuda_core::{
    Buffer, Conditional, ErrorKind, Graph, Grid, Kernel, Pool, Result, Signal, Steps, Stream, Task,
    Until,
};

use super::*;
use crate::errors::assert_fails;

/// Takes back a buffer of `u32`.
fn take_back(stream: &Stream, address: u64) -> Result<Buffer<u32>> {
    // SAFETY: each test queues its raw work on the stream that it passes here.
    unsafe { Buffer::from_raw(stream, address) }
}

#[test]
fn raw_work_on_a_buffer_is_ordered_after_its_earlier_uses_and_before_its_next_owner() {
    let [a, b, c] = streams();
    let page = 2 * MIB;
    let pool = Pool::builder(&device()).limit(page).build().unwrap();
    let mut x = Buffer::from_slice_in(&a, &[0; LEN], pool.clone()).unwrap();
    let y = filled(&b, 0);
    fill_after(&a, &mut x, 1, SLOW);
    let (from, to) = (x.into_raw(&b).unwrap(), y.into_raw(&b).unwrap());
    assert!(pool.statistics().live_bytes >= LEN * 4);

    device().make_current().unwrap();
    // SAFETY: both buffers have `LEN` elements, and come back on this stream.
    unsafe { raw_copy(b.as_raw(), from as _, to as _) };
    drop(take_back(&b, from).unwrap());
    let _all = Buffer::<u8>::zeros_in(&c, page, pool).unwrap();
    assert_all(&c, &take_back(&b, to).unwrap(), 1);
}

#[test]
fn an_address_comes_back_once_and_with_its_own_type() {
    let [a] = streams();
    let address = filled(&a, 7).into_raw(&a).unwrap();
    // SAFETY: no work uses the address.
    let as_floats = unsafe { Buffer::<f32>::from_raw(&a, address) };
    assert_fails(as_floats, ErrorKind::TypeMismatch, &["f32"]);
    assert_fails(take_back(&a, address + 4), ErrorKind::InvalidArgument, &["into_raw"]);
    let x = take_back(&a, address).unwrap();
    assert_all(&a, &x, 7);
    assert_fails(take_back(&a, address), ErrorKind::InvalidArgument, &["already"]);

    let mut rest = x;
    let whole = rest.split_off(0).unwrap();
    assert_eq!((rest.into_raw(&a).unwrap(), whole.address()), (0, address));
    assert!(take_back(&a, 0).unwrap().is_empty());
}

#[test]
fn a_capture_neither_gives_a_buffer_away_nor_loses_it() {
    let [a] = streams();
    let x = filled(&a, 1);
    let address = filled(&a, 2).into_raw(&a).unwrap();
    let (_, x) = Graph::capture(&a, |s| {
        assert_fails(take_back(s, address), ErrorKind::Capture, &["captured"]);
        let rejected = x.into_raw(s).unwrap_err();
        assert_eq!(rejected.error().kind(), ErrorKind::Capture);
        Ok(rejected.into_inner())
    })
    .unwrap();
    assert_all(&a, &x, 1);
    assert_all(&a, &take_back(&a, address).unwrap(), 2);
}

type SlowFill = Kernel<(*mut u32, u32, u32, u32)>;

/// Returns a kernel of a new module as a foreign one, and a count that shows whether its owner
/// lives.
fn foreign_fill() -> (SlowFill, Arc<()>) {
    let loaded: SlowFill = module().kernel("slow_fill").unwrap();
    let count = Arc::new(());
    // SAFETY: the owner keeps the kernel's module loaded.
    let kernel = unsafe { Kernel::from_raw(&device(), loaded.as_raw(), (loaded, count.clone())) };
    (kernel.unwrap(), count)
}

fn launch_fill(kernel: &SlowFill, stream: &Stream, to: &mut Buffer<u32>, value: u32) -> Result<()> {
    // SAFETY: the buffer has `LEN` elements.
    unsafe { kernel.launch(stream, Grid::cover(LEN, 64), (to, value, LEN as u32, SLOW)) }
}

#[test]
fn a_foreign_kernel_is_ordered_and_its_owner_outlives_its_launches() {
    let [a, b] = streams();
    let (kernel, owner) = foreign_fill();
    assert_eq!((kernel.name(), kernel.parameter_sizes()), ("slow_fill", &[8, 4, 4, 4][..]));
    let mut x = filled(&a, 0);
    launch_fill(&kernel, &a, &mut x, 5).unwrap();
    drop(kernel);
    assert_all(&b, &x, 5);
    device().synchronize().unwrap();
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn the_cache_of_steps_keeps_a_foreign_kernel_loaded() {
    let [a] = streams();
    let mut x = filled(&a, 0);
    let mut steps = Steps::new(&device());
    let (kernel, owner) = foreign_fill();
    steps.run(&a, |s| launch_fill(&kernel, s, &mut x, 1)).unwrap();
    drop(kernel);
    a.synchronize().unwrap();
    assert_eq!(Arc::strong_count(&owner), 2);
    assert_all(&a, &x, 1);
    drop(steps);
    a.synchronize().unwrap();
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn a_foreign_kernel_is_checked_against_its_signature() {
    let wrap = |raw| {
        // SAFETY: the fixture's kernels stay loaded.
        unsafe { Kernel::<(*mut u32, u64, u32)>::from_raw(&device(), raw, ()) }
    };
    assert_fails(wrap(KERNELS.add.as_raw()), ErrorKind::TypeMismatch, &["add", "u64"]);
    assert_fails(wrap(ptr::null_mut()), ErrorKind::InvalidArgument, &["null"]);
}

/// Captures a slow copy with raw calls, adopts that graph, and destroys the original.
fn adopted_copy(from: &Buffer<u32>, to: &mut Buffer<u32>, owner: Arc<()>) -> Graph {
    let [stream] = streams();
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    let mut raw = ptr::null_mut();
    device().make_current().unwrap();
    // SAFETY: the graph copies between the two buffers, which have `LEN` elements and are declared.
    unsafe {
        sys::cuStreamBeginCapture_v2(stream.as_raw(), mode).unwrap();
        raw_copy(stream.as_raw(), from.address() as _, to.address() as _);
        sys::cuStreamEndCapture(stream.as_raw(), &mut raw).unwrap();
        let graph = Graph::adopt(&device(), raw, (from, to), owner).unwrap();
        sys::cuGraphDestroy(raw).unwrap();
        graph
    }
}

#[test]
fn an_adopted_graph_is_ordered_and_keeps_its_memory_and_its_owner() {
    let [a, b, c] = streams();
    let pool = pool();
    let owner = Arc::new(());
    let mut x = Buffer::from_slice_in(&a, &[0; LEN], pool.clone()).unwrap();
    let mut y = filled(&a, 0);
    let executable = adopted_copy(&x, &mut y, owner.clone()).instantiate().unwrap();
    fill_after(&a, &mut x, 1, SLOW);
    executable.launch(&b).unwrap();
    x.fill(&a, 2).unwrap();
    assert_all(&c, &y, 1);

    drop(x);
    let gate = Gate::close(&b);
    executable.launch(&b).unwrap();
    assert!(pool.statistics().live_bytes > 0);
    drop(executable);
    assert_eq!(Arc::strong_count(&owner), 2);
    gate.open();
    assert_all(&c, &y, 2);
    b.synchronize().unwrap();
    assert_eq!((Arc::strong_count(&owner), pool.statistics().live_bytes), (1, 0));
}

#[test]
fn an_adopted_graph_can_be_extended_and_be_part_of_a_step() {
    let [a] = streams();
    let (mut x, mut y, mut z) = (filled(&a, 0), filled(&a, 0), filled(&a, 0));
    let mut graph = adopted_copy(&x, &mut y, Arc::new(()));
    graph.add(Task::copy(&mut z, &y).unwrap(), &[]).unwrap();
    let mut steps = Steps::new(&device());
    for value in 1..4 {
        steps.run(&a, |s| x.fill(s, value).and_then(|()| graph.embed(s))).unwrap();
        assert_all(&a, &z, value);
    }
    assert_eq!(steps.statistics().instantiations, 1);
}

#[test]
fn earlier_work_is_not_held_up_by_an_adopted_graph_that_waits() {
    let [a, b] = streams();
    let flag = Signal::new(&device()).unwrap();
    let (original, ()) = Graph::capture(&a, |s| s.wait_value(&flag, Until::AtLeast(1))).unwrap();
    // SAFETY: the original keeps alive all that it uses.
    let graph = unsafe { Graph::adopt(&device(), original.as_raw(), (), original) }.unwrap();
    let executable = graph.instantiate().unwrap();
    let mut x = filled(&a, 1);
    executable.launch(&a).unwrap();
    x.fill(&b, 2).unwrap();
    b.write_value(&flag, 1).unwrap();
    assert_all(&a, &x, 2);
}

#[test]
fn a_graph_that_the_driver_cannot_copy_is_not_adopted() {
    let [a] = streams();
    let (condition, mut x) = (Buffer::from_slice(&a, &[1]).unwrap(), filled(&a, 0));
    let work = |s: &Stream| Conditional::when(&condition)?.capture(s, |s, _| x.fill(s, 1));
    let (original, ()) = Graph::capture(&a, work).unwrap();
    // SAFETY: no graph is made.
    let adopt = |raw| unsafe { Graph::adopt(&device(), raw, (), ()) };
    assert_fails(adopt(original.as_raw()), ErrorKind::Unsupported, &["conditional", "with_raw"]);
    assert_fails(adopt(ptr::null_mut()), ErrorKind::InvalidArgument, &["null"]);
}
