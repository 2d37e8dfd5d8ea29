//! Checks that work which a long-running program repeats does not pile up driver handles.

use cuda_core::Buffer;
use cuda_sim::Machine;

use crate::fixture::*;

#[test]
fn using_each_part_of_a_split_buffer_on_a_new_stream_does_not_pile_up_events() {
    Machine::new().run(|sim| {
        let [first] = streams();
        let mut whole = Buffer::<u32>::zeros(&first, 2000).unwrap();
        let before = sim.leaks().len();
        while !whole.is_empty() {
            let [stream] = streams();
            let mut part = whole.split_off(whole.len() - 1).unwrap();
            part.fill(&stream, 1).unwrap();
        }
        let left = sim.leaks().len() - before;
        assert!(left < 200, "{left} handles are left");
    });
}
