//! What the warm paths take from the host's heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cuda_core::Buffer;

use crate::fixture::*;

struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
#[ignore = "needs a driver with a heap of its own: a GPU's, or libcuda_sim.so"]
fn a_launch_allocates_nothing() {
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
}
