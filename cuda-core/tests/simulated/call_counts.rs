//! Which driver calls the warm paths make.

use cuda_core::Buffer;
use cuda_sim::Machine;

use crate::fixture::*;

#[test]
fn a_warm_launch_is_one_call_and_two_after_a_synchronise() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let mut x = Buffer::zeros(&stream, 64).unwrap();
        for has_context in [false, true] {
            if has_context {
                device().make_current().unwrap();
            }
            stream.synchronize().unwrap();
            sim.take_calls();
            add(&stream, &mut x, 1).unwrap();
            assert_eq!(sim.take_calls(), ["cuCtxGetCurrent", "cuLaunchKernel"]);
            (0..3).for_each(|_| add(&stream, &mut x, 1).unwrap());
            assert_eq!(sim.take_calls(), ["cuLaunchKernel"; 3]);
        }
    });
}

#[test]
fn a_warm_allocation_and_free_make_no_call() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        add(&stream, &mut Buffer::uninit(&stream, 1).unwrap(), 1).unwrap();
        sim.take_calls();
        for len in [1, 1, 5000, 64, 100_000] {
            let [mut used, unused] =
                [len, 2 * len].map(|len| Buffer::uninit(&stream, len).unwrap());
            assert_eq!(sim.take_calls(), [""; 0]);
            add(&stream, &mut used, 1).unwrap();
            assert_eq!(sim.take_calls(), ["cuLaunchKernel"]);
            drop((used, unused));
            assert_eq!(sim.take_calls(), [""; 0]);
        }
    });
}

#[test]
fn a_stream_waits_once_for_what_it_goes_on_reading() {
    Machine::new().run(|sim| {
        let [a, b] = streams();
        let (x, mut y) = (Buffer::zeros(&a, 64).unwrap(), Buffer::zeros(&b, 64).unwrap());
        sim.take_calls();
        (0..50).for_each(|_| copy_after(&b, &x, &mut y, 0));
        let calls = sim.take_calls();
        assert_eq!(calls.iter().filter(|call| **call == "cuStreamWaitEvent").count(), 1);
        assert!(!calls.iter().any(|call| call.contains("Synchronize")));
    });
}
