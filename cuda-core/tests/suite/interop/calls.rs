//! `Stream::with_raw`, which lends a stream and memory to a call into another library.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, thread};

use cuda_core::sys::driver as sys;
use cuda_core::{
    Buffer, DeviceSlice, ErrorKind, Graph, Grid, PinnedBuffer, Pool, Result, Signal, Steps, Stream,
    Task, Until, scope,
};

use super::*;
use crate::errors::assert_fails;

/// Queues a slow copy through `with_raw`.
fn foreign_copy(stream: &Stream, from: &DeviceSlice<u32>, to: &mut DeviceSlice<u32>) -> Result<()> {
    // SAFETY: both slices have `LEN` elements, and `with_raw` makes the context current.
    stream.with_raw((from, to), |stream, (from, to)| unsafe { raw_copy(stream, from, to) })
}

#[test]
fn a_foreign_call_is_ordered_as_a_launch_is() {
    let [a, b, c] = streams();
    let mut x = filled(&a, 0);
    let mut y = filled(&a, 0);
    fill_after(&a, &mut x, 1, SLOW);
    foreign_copy(&b, &x, &mut y).unwrap();
    x.fill(&a, 2).unwrap();
    assert_all(&c, &y, 1);
    assert_all(&c, &x, 2);
}

#[test]
fn the_next_owner_of_lent_memory_waits_for_the_call() {
    let [a, b] = streams();
    let page = 2 * MIB;
    let pool = Pool::builder(&device()).limit(page).build().unwrap();
    let x = Buffer::from_slice_in(&a, &[1; LEN], pool.clone()).unwrap();
    let mut y = filled(&b, 0);
    foreign_copy(&b, &x, &mut y).unwrap();
    drop(x);
    let _all = Buffer::<u8>::zeros_in(&a, page, pool).unwrap();
    assert_all(&b, &y, 1);
}

#[test]
fn a_foreign_call_gets_the_stream_the_addresses_and_the_context_on_any_thread() {
    let [a] = streams();
    let x = filled(&a, 0);
    let mut many = [filled(&a, 0), filled(&a, 0)];
    let part = x.slice(3..).unwrap();
    let addresses = many.each_ref().map(|buffer| buffer.address());
    let call = || {
        a.with_raw((&part, Vec::from_iter(&mut many), ()), |stream, (part, many, ())| {
            let mut context = ptr::null_mut();
            // SAFETY: the pointer is valid for a write.
            unsafe { sys::cuCtxGetCurrent(&mut context) }.unwrap();
            assert_eq!((stream, context), (a.as_raw(), device().as_raw()));
            (part as u64, Vec::from_iter(many.into_iter().map(|pointer: *mut u32| pointer as u64)))
        })
    };
    let seen = thread::scope(|scope| scope.spawn(call).join().unwrap()).unwrap();
    assert_eq!(seen, (x.address() + 12, addresses.into()));
}

#[test]
fn calls_nest_and_can_use_the_library() {
    let [a, b, c] = streams();
    let x = filled(&c, 1);
    let mut y = filled(&c, 0);
    let mut z = filled(&c, 0);
    let group = |first, (x_for_a, y)| {
        b.with_raw((&x, &mut z), |second, (x_for_b, z)| {
            // These calls end the epochs that the two streams were in when `with_raw` ordered them.
            drop(filled(&a, 9));
            a.synchronize().unwrap();
            b.synchronize().unwrap();
            // SAFETY: all three buffers have `LEN` elements.
            unsafe { (raw_copy(first, x_for_a, y), raw_copy(second, x_for_b, z)) };
        })
    };
    a.with_raw((&x, &mut y), group).unwrap().unwrap();
    assert_all(&c, &y, 1);
    assert_all(&c, &z, 1);
}

#[test]
fn work_that_was_queued_before_a_panic_is_tracked() {
    let [a, b] = streams();
    let x = filled(&a, 1);
    let mut y = filled(&a, 0);
    let call = |stream, (x, y)| {
        a.synchronize().unwrap();
        // SAFETY: both buffers have `LEN` elements.
        unsafe { raw_copy(stream, x, y) };
        panic!("the other library gives up")
    };
    assert!(catch_unwind(AssertUnwindSafe(|| a.with_raw((&x, &mut y), call))).is_err());
    assert_all(&b, &y, 1);
    Graph::capture(&a, |_| Ok(())).unwrap();
}

#[test]
fn earlier_work_is_not_held_up_by_a_call_that_waits() {
    let [a, b] = streams();
    let flag = Signal::new(&device()).unwrap();
    let mut x = filled(&a, 1);
    let address = flag.address();
    let at_least = sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ;
    // SAFETY: the flag outlives the wait.
    let wait = |stream, ()| unsafe { sys::cuStreamWaitValue64_v2(stream, address, 1, at_least.0) };
    a.with_raw((), wait).unwrap().unwrap();
    x.fill(&b, 2).unwrap();
    b.write_value(&flag, 1).unwrap();
    a.wait_value(&flag, Until::AtLeast(1)).unwrap();
    a.synchronize().unwrap();
    assert_all(&a, &x, 2);
}

#[test]
fn memory_that_cannot_be_lent_is_rejected_before_the_call() {
    let [a] = streams();
    let pinned = PinnedBuffer::<u32>::zeros(&device(), LEN).unwrap();
    let guard = pinned.read().unwrap();
    assert_fails(a.with_raw(&pinned, |_, _| unreachable!()), ErrorKind::HeldByHost, &["guard"]);
    drop(guard);
    let plain = scope(|scope| a.with_raw(&scope.lend(&[1u32]), |_, _| unreachable!()));
    assert_fails::<()>(plain, ErrorKind::InvalidArgument, &["pageable"]);

    let during = |_, _| (pinned.read().map(drop), Graph::capture(&a, |_| Ok(())).map(drop));
    let (guard, capture) = a.with_raw(&pinned, during).unwrap();
    assert_fails(guard, ErrorKind::InvalidArgument, &["guard"]);
    assert_fails(capture, ErrorKind::Capture, &["with_raw"]);
    assert_eq!(pinned.read().unwrap()[..], [0; LEN]);
}

#[test]
fn a_graph_keeps_and_orders_the_memory_of_a_foreign_call() {
    let [a, b] = streams();
    let pool = pool();
    let mut x = filled(&a, 0);
    let mut y = filled(&a, 0);
    let mut between = Buffer::zeros_in(&a, LEN, pool.clone()).unwrap();
    let work =
        |s: &Stream| foreign_copy(s, &x, &mut between).and(foreign_copy(s, &between, &mut y));
    let (graph, ()) = Graph::capture(&a, work).unwrap();
    assert_eq!(graph.nodes().unwrap().len(), 2);
    let executable = graph.instantiate().unwrap();
    drop((graph, between));
    assert_ne!(pool.statistics().live_bytes, 0);
    for value in 1..3 {
        fill_after(&b, &mut x, value, SLOW);
        executable.launch(&a).unwrap();
        assert_all(&b, &y, value);
    }
    drop(executable);
    assert_eq!(pool.statistics().live_bytes, 0);
}

#[test]
fn forks_and_later_nodes_are_ordered_with_a_call_of_any_number_of_nodes() {
    let [a, b, theirs] = streams();
    let event = device().new_event().unwrap();
    let [mut x, mut y, mut z] = [0; 3].map(|value| filled(&a, value));
    // SAFETY: the handles are live.
    let follow = |later, earlier| unsafe {
        sys::cuEventRecord(event.as_raw(), earlier).unwrap();
        sys::cuStreamWaitEvent(later, event.as_raw(), 0).unwrap();
    };
    let work = |s: &Stream| {
        b.follow(s)?;
        // The first call adds no node to the graph, and the second ends with two parallel nodes.
        b.with_raw(&mut z, |_, _| ())?;
        fill_after(s, &mut x, 1, SLOW);
        // SAFETY: all three buffers have `LEN` elements, and `theirs` is joined before the call
        // returns.
        b.with_raw((&x, &mut y, &mut z), |stream, (x, y, z)| unsafe {
            follow(theirs.as_raw(), stream);
            raw_copy(theirs.as_raw(), x, y);
            raw_copy(stream, x, z);
            follow(stream, theirs.as_raw());
        })?;
        add(s, &mut y, 10)
    };
    let (mut graph, ()) = Graph::capture(&a, work).unwrap();
    // SAFETY: the kernel touches `LEN` values.
    let more =
        unsafe { Task::kernel(&KERNELS.add, Grid::cover(LEN, 64), (&mut z, 20, LEN as u32)) };
    graph.add(more.unwrap(), &[]).unwrap();
    graph.instantiate().unwrap().launch(&a).unwrap();
    assert_all(&b, &y, 11);
    assert_all(&b, &z, 21);
}

#[test]
fn steps_track_foreign_calls_and_their_temporaries() {
    let [a, b] = streams();
    let mut steps = Steps::new(&device());
    for number in 0..4 {
        let mut x = filled(&b, 0);
        fill_after(&b, &mut x, number, SLOW);
        let step = |s: &Stream| {
            let mut first = Buffer::zeros(s, LEN)?;
            let mut second = Buffer::uninit(s, LEN)?;
            foreign_copy(s, &x, &mut first)?;
            add(s, &mut first, 10)?;
            foreign_copy(s, &first, &mut second)?;
            Ok(second)
        };
        let y = steps.run(&a, step).unwrap();
        x.fill(&b, 99).unwrap();
        assert_all(&b, &y, number + 10);
    }
    assert!(steps.statistics().updates >= 2, "{:?}", steps.statistics());
}

/// Ten calls add no node and one adds eleven, so the numbers of calls and of nodes are equal
/// although they do not correspond one to one.
#[test]
fn a_step_is_ordered_when_its_foreign_calls_add_uneven_numbers_of_nodes() {
    let [a, b] = streams();
    let mut steps = Steps::new(&device());
    let mut early = filled(&a, 0);
    let mut late = filled(&a, 0);
    fill_after(&b, &mut late, 1, SLOW);
    // SAFETY: `late` has `LEN` elements.
    let fill = |stream, to: *mut u32| unsafe { sys::cuMemsetD32Async(to as u64, 2, LEN, stream) };
    let step = |s: &Stream| {
        for _ in 0..10 {
            s.with_raw((), |_, ()| ())?;
        }
        s.with_raw(&mut late, |stream, late| (0..11).try_for_each(|_| fill(stream, late)))??;
        add(s, &mut early, 3)
    };
    steps.run(&a, step).unwrap();
    assert_all(&b, &late, 2);
    assert_all(&b, &early, 3);
}

#[test]
fn another_threads_use_of_a_shared_slice_follows_a_call_that_is_under_way() {
    let [first, second] = streams();
    let sevens = filled(&first, 7);
    let shared = filled(&first, 0).into_shared().unwrap();
    let own_launch = || add(&second, &mut shared.writable(), 1).unwrap();
    let foreign_call = || {
        let call = |raw, address: *mut u32| {
            // SAFETY: the slice has `LEN` elements.
            unsafe { sys::cuMemsetD32Async(address as u64, 9, LEN, raw) }.unwrap();
        };
        second.with_raw(&mut shared.writable(), call).unwrap();
    };
    for (other, expected) in [(&own_launch as &(dyn Fn() + Sync), 8), (&foreign_call, 9)] {
        std::thread::scope(|scope| {
            let call = |raw, (from, to)| {
                scope.spawn(other);
                std::thread::sleep(std::time::Duration::from_millis(50));
                // SAFETY: both have `LEN` elements, and `with_raw` keeps them alive.
                unsafe { raw_copy(raw, from, to) }
            };
            first.with_raw((&sevens, &mut shared.writable()), call).unwrap();
        });
        assert_all(&first, &shared, expected);
    }
}
