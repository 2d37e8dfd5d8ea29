//! Tests that a race is found whichever operation runs first, and that ordered or disjoint accesses
//! are not reported.

use std::ffi::c_void;

use crate::raw::*;
use crate::{assert_reports, on_each_schedule};

#[test]
fn two_writes_race_whichever_runs_first() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let kernel = Kernel::new("p[3] = 1;");
        for held in [a, b] {
            let x = allocate(16);
            let hold = sim.hold(held);
            fill(a, x, 2);
            kernel.launch(b, 1, x);
            assert_eq!(sim.take_reports(), []);
            drop(hold);
            let fill = format!("a fill of 16 bytes on stream {:#x}", a.addr());
            let kernel = format!("the kernel `k` on stream {:#x}", b.addr());
            let byte = format!("{:#x}", x + 12);
            assert_reports(sim, Race, &[&fill, &kernel, &byte, "queued by races::two_writes"]);
        }
    });
}

#[test]
fn a_write_races_with_the_one_reader_that_it_did_not_wait_for() {
    on_each_schedule(|sim| {
        let [a, b, c] = streams();
        let [x, y, z] = [16; 3].map(allocate);
        ok!(cuMemcpyAsync(y, x, 16, b), cuMemcpyAsync(z, x, 12, c));
        order(c, a);
        fill(a, x, 1);
        assert_reports(sim, Race, &["a copy of 16 bytes", "reads", "writes"]);
    });
}

#[test]
fn a_wait_for_an_earlier_recording_orders_nothing_later() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let x = allocate(16);
        let event = event();
        ok!(cuEventRecord(event, a));
        fill(a, x, 1);
        ok!(cuStreamWaitEvent(b, event, 0), cuEventRecord(event, a));
        fill(b, x, 2);
        assert_reports(sim, Race, &[]);
    });
}

#[test]
fn a_host_wait_orders_only_what_is_queued_after_it() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let x = allocate(16);
        let hold = sim.hold(b);
        fill(a, x, 1);
        fill(b, x, 2);
        ok!(cuStreamSynchronize(a), cuStreamSynchronize(a));
        drop(hold);
        assert_reports(sim, Race, &[]);
    });
}

#[test]
fn synchronising_a_context_covers_the_finished_work_of_a_destroyed_stream() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let x = allocate(16);
        fill(a, x, 1);
        ok!(cuStreamDestroy_v2(a));
        assert_eq!(sim.take_reports(), []);
        ok!(cuCtxSynchronize());
        fill(b, x, 2);
        assert_eq!((read(b, x), sim.take_reports()), ([2; 4], vec![]));
    });
}

#[test]
fn every_kind_of_synchronisation_prevents_a_race() {
    extern "C" fn signal(sender: *mut c_void) {
        // SAFETY: the test keeps the sender alive until the message has arrived.
        unsafe { &*sender.cast::<std::sync::mpsc::Sender<()>>() }.clone().send(()).unwrap();
    }
    on_each_schedule(|sim| {
        let [a, b, c] = streams();
        let x = allocate(16);
        let event = event();
        let (sender, receiver) = std::sync::mpsc::channel::<()>();
        // Each of these orders later work on `b` after the work that is now on `a`.
        let orders: [&dyn Fn(); 7] = [
            &|| {
                order(a, c);
                order(c, b);
            },
            &|| ok!(cuStreamSynchronize(a)),
            &|| ok!(cuCtxSynchronize()),
            &|| {
                ok!(cuEventRecord(event, a), cuStreamWaitEvent(c, event, 0), cuStreamSynchronize(c))
            },
            &|| while code!(cuStreamQuery(a)) == "NOT_READY" {},
            &|| {
                ok!(cuEventRecord(event, a));
                while code!(cuEventQuery(event)) == "NOT_READY" {}
            },
            &|| {
                ok!(cuLaunchHostFunc(a, Some(signal), (&raw const sender).cast_mut().cast()));
                receiver.recv().unwrap();
            },
        ];
        for order in orders {
            fill(a, x, 1);
            order();
            fill(b, x, 2);
            assert_eq!((read(b, x), sim.take_reports()), ([2; 4], vec![]));
        }
    });
}

#[test]
fn interleaved_bytes_reads_and_atomics_do_not_race() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let x = allocate(1024);
        let every_other = Kernel::new("((char*)p)[2 * t] = 1;");
        let atomic = Kernel::new("atomicAdd(p, p[9]);");
        for (stream, offset) in [(a, 100), (b, 101)] {
            every_other.launch(stream, 400, x + offset);
            atomic.launch(stream, 32, x);
        }
        assert_eq!(sim.take_reports(), []);
        ok!(cuMemcpyAsync(x + 1000, x, 4, a));
        assert_reports(sim, Race, &["atomically writes"]);
    });
}

#[test]
fn a_race_is_found_through_two_mappings_of_the_same_memory() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let [first, second] = aliases();
        fill(a, first + 70_000, 1);
        fill(b, second + 70_016, 2);
        assert_eq!(sim.take_reports(), []);
        fill(b, second + 69_988, 2);
        assert_reports(sim, Race, &[]);
    });
}

#[test]
fn two_devices_can_race_on_pinned_memory() {
    on_each_schedule(|sim| {
        let pinned: *mut c_void = output_of!(cuMemHostAlloc(16, 1));
        for device in [0, 1] {
            make_current(device);
            fill(streams::<1>()[0], pinned.addr() as u64, 1);
        }
        assert_reports(sim, Race, &["of device 0", "of device 1"]);
    });
}

#[test]
fn parallel_branches_of_a_graph_can_race() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let x = allocate(16);
        let graph = capture(a, || {
            order(a, b);
            fill(a, x, 1);
            fill(b, x, 1);
            order(b, a);
        });
        ok!(cuGraphLaunch(graph, a));
        assert_reports(sim, Race, &["branch 1 of a graph"]);
    });
}

#[test]
fn a_use_of_pooled_memory_must_be_ordered_after_its_allocation() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        fill(b, output_of!(cuMemAllocAsync(16, a)), 1);
        assert_reports(sim, Race, &["no order after its allocation"]);
    });
}

#[test]
fn a_copy_between_devices_is_ordered_with_both_only_on_the_legacy_stream() {
    on_each_schedule(|sim| {
        let [a] = streams();
        let x = allocate(16);
        for stream in [CU_STREAM_LEGACY, a] {
            make_current(1);
            let y = allocate(16);
            fill(CU_STREAM_LEGACY, y, 1);
            assert_eq!(sim.take_reports(), []);
            make_current(0);
            ok!(cuMemcpyAsync(x, y, 16, stream));
            if stream == a {
                assert_reports(sim, Race, &["a copy", "a fill"]);
            } else {
                make_current(1);
                fill(CU_STREAM_LEGACY, y, 2);
                assert_eq!((read(CU_STREAM_LEGACY, x), sim.take_reports()), ([1; 4], vec![]));
            }
        }
    });
}
