//! What the warm paths and the pool's bookkeeping take from the host's heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cuda_core::{Buffer, Graph, MemoryResource, Pool, Steps, Stream, Task};

use crate::fixture::*;

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    /// What this thread has allocated, less what it has freed.
    static BYTES: Cell<isize> = const { Cell::new(0) };
    /// All that it has allocated.
    static TOTAL_BYTES: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        TOTAL_BYTES.set(TOTAL_BYTES.get() + layout.size());
        BYTES.set(BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
#[ignore = "needs a driver with a heap of its own: a GPU's, or libcuda_sim.so"]
fn a_launch_allocates_nothing() {
    // A stream's first launch adds it to the module's readers, and whether that list has to grow
    // depends on the streams of earlier tests.
    cuda_sim::isolate(&[], || {
        let [stream] = streams();
        let before = ALLOCATIONS.get();
        let [from, mut to] = [(); 2].map(|()| Buffer::zeros(&stream, 64).unwrap());
        assert!(ALLOCATIONS.get() > before, "the counter works");
        for _ in 0..3 {
            // A new epoch, so that the first launch has to stamp its arguments.
            stream.synchronize().unwrap();
            let before = ALLOCATIONS.get();
            (0..10).for_each(|_| copy_after(&stream, &from, &mut to, 0));
            assert_eq!(ALLOCATIONS.get(), before);
        }
    });
}

#[test]
fn a_miss_in_a_full_pool_allocates_nothing() {
    let [stream] = streams();
    let pool = Pool::builder(&device()).limit(4 << 20).build().unwrap();
    let take = || Buffer::<u8>::uninit_in(&stream, 4096, pool.clone()).ok();
    let mut blocks = Vec::from_iter(std::iter::from_fn(take));
    blocks.retain(|block| block.address() % 8192 == 0);
    let before = ALLOCATIONS.get();
    for size in [1 << 30, 8192, 8192, 1 << 20, 4352] {
        assert!(pool.allocate(&stream, Layout::array::<u8>(size).unwrap()).is_err());
    }
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
#[ignore = "needs a driver with a heap of its own: a GPU's, or libcuda_sim.so"]
fn a_pool_does_not_grow_as_streams_come_and_go() {
    let pool = Pool::builder(&device()).initial_size(64 << 20).build().unwrap();
    let [before, after] = [200, 3000].map(|rounds| {
        for _ in 0..rounds {
            let [a, b] = streams();
            let _own = Buffer::<u8>::zeros_in(&a, 256, pool.clone()).unwrap();
            Buffer::<u8>::uninit_in(&b, 256, pool.clone()).unwrap().fill(&a, 1).unwrap();
            device().synchronize().unwrap();
        }
        BYTES.get()
    });
    // What is kept of one stream takes about 400 bytes.
    assert!(after - before < 200_000, "{before} and then {after}");
    assert_eq!(pool.statistics().held_bytes, 64 << 20);
}

/// A search of the graph allocates for each node that it visits, so the bytes stand for its time.
#[test]
fn adding_and_removing_a_node_costs_no_more_in_a_large_or_an_old_graph() {
    let [a] = streams();
    let mut graph = Graph::new(&device()).unwrap();
    let [mut x, mut weights] = [(); 2].map(|()| Buffer::<u32>::zeros(&a, 1).unwrap());
    graph.add(Task::fill(&mut weights, 1).unwrap(), &[]).unwrap();
    let mut cost_of_adding = |count: usize, removes: bool| {
        let before = (TOTAL_BYTES.get(), BYTES.get());
        for _ in 0..count {
            let node = graph.add(Task::copy(&mut x, &weights).unwrap(), &[]).unwrap();
            if removes {
                // SAFETY: nothing follows it.
                unsafe { graph.remove(node) }.unwrap();
            }
        }
        ((TOTAL_BYTES.get() - before.0) / count, BYTES.get() - before.1)
    };
    let [(young, _), _, (old, kept)] =
        [1000, 20_000, 1000].map(|count| cost_of_adding(count, true));
    assert!(old <= 2 * young && kept < 10_000, "{young} and then {old} bytes a node, {kept} kept");
    let [_, (small, _), _, (large, _)] =
        [500, 500, 19_000, 500].map(|it| cost_of_adding(it, false));
    assert!(large <= 2 * small, "{small} and then {large} bytes a node");
    assert!(graph.edges().unwrap().len() <= 2 * 20_500);
}

/// What the C library's allocator has handed out, to us and to the driver.
fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}

#[test]
#[ignore = "needs a driver with a heap of its own: a GPU's, or libcuda_sim.so"]
fn ten_thousand_rounds_of_capture_replay_and_drop_leave_memory_flat() {
    cuda_sim::isolate(&[], || {
        let [a, b] = streams();
        let mut steps = Steps::new(&device());
        let mut sum = Buffer::zeros(&a, 4).unwrap();
        let mut work = |s: &Stream| {
            b.follow(s)?;
            let mut temporary = Buffer::from_slice(&b, &[0; 4])?;
            temporary.copy_from(&b, &sum).and(add(&b, &mut temporary, 1))?;
            sum.copy_from(s, &temporary).and(s.host_callback(|| {}))
        };
        // The first rounds fill what is bounded, such as the simulator's 4,096 latest frees.
        let [before, after] = [4200, 10_000].map(|rounds| {
            for round in 0..rounds {
                captured(&a, &mut work).unwrap().0.launch(&a).unwrap();
                steps.run(&a, &mut work).unwrap();
                if round % 4 == 3 {
                    a.synchronize().unwrap();
                }
            }
            (BYTES.get(), heap_bytes(), device().free_memory().unwrap())
        });
        println!("our heap, the process's heap, free device memory: {before:?}, then {after:?}");
        assert_eq!(sum.to_vec(&a).unwrap(), [28_400; 4]);
        // Less than the smallest allocation for each round.
        assert!(after.0 - before.0 < 50_000 && after.1 < before.1 + 150_000);
        assert!(after.2 + 8 * MIB >= before.2);
    });
}
