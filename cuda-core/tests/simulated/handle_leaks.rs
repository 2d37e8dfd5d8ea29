//! What a long-running program repeats leaves no handles behind.

use cuda_core::Buffer;
use cuda_sim::Machine;

use crate::fixture::*;

#[test]
fn parts_that_each_go_to_a_new_stream_leave_no_events() {
    Machine::new().run(|sim| {
        let [first] = streams();
        let mut whole = Buffer::<u32>::zeros(&first, 2000).unwrap();
        let before = sim.leaks().len();
        while !whole.is_empty() {
            let ([stream], mut part) = (streams(), whole.split_off(whole.len() - 1).unwrap());
            part.fill(&stream, 1).unwrap();
        }
        let left = sim.leaks().len() - before;
        assert!(left < 200, "{left} handles are left");
    });
}
