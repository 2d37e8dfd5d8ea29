//! Races are found whichever side wins, and what is ordered or apart is no race.

use std::ffi::c_void;

use crate::raw::*;
use crate::{assert_reports, on_each_schedule};

#[test]
fn two_writes_race_whichever_runs_first() {
    on_each_schedule(|sim| {
        let ([a, b], kernel) = (streams(), Kernel::new("p[3] = 1;"));
        for held in [a, b] {
            let (x, hold) = (allocate(16), sim.hold(held));
            fill(a, x, 2);
            kernel.launch(b, 1, x);
            assert_eq!(sim.take_reports(), []);
            drop(hold);
            let [a, b, byte] =
                [a.addr() as u64, b.addr() as u64, x + 12].map(|n| format!("{n:#x}"));
            let (fill, kernel) = (
                format!("a fill of 16 bytes on stream {a}"),
                format!("the kernel `k` on stream {b}"),
            );
            assert_reports(sim, Race, &[&fill, &kernel, &byte, "queued by races::two_writes"]);
        }
    });
}

#[test]
fn a_write_races_with_the_one_reader_that_it_did_not_wait_for() {
    on_each_schedule(|sim| {
        let ([a, b, c], [x, y, z]) = (streams(), [16; 3].map(allocate));
        ok!(cuMemcpyAsync(y, x, 16, b), cuMemcpyAsync(z, x, 12, c));
        order(c, a);
        fill(a, x, 1);
        assert_reports(sim, Race, &["a copy of 16 bytes", "reads", "writes"]);
    });
}

#[test]
fn a_wait_for_an_earlier_recording_orders_nothing_later() {
    on_each_schedule(|sim| {
        let ([a, b], x, event) = (streams(), allocate(16), event());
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
        let ([a, b], x) = (streams(), allocate(16));
        let hold = sim.hold(b);
        fill(a, x, 1);
        fill(b, x, 2);
        ok!(cuStreamSynchronize(a), cuStreamSynchronize(a));
        drop(hold);
        assert_reports(sim, Race, &[]);
    });
}

#[test]
fn every_kind_of_order_counts() {
    extern "C" fn signal(sender: *mut c_void) {
        // SAFETY: the test keeps the sender until it has received.
        unsafe { &*sender.cast::<std::sync::mpsc::Sender<()>>() }.clone().send(()).unwrap();
    }
    on_each_schedule(|sim| {
        let ([a, b, c], x, event) = (streams(), allocate(16), event());
        let (sender, receiver) = std::sync::mpsc::channel::<()>();
        let orders: [&dyn Fn(); 7] = [
            &|| [(a, c), (c, b)].into_iter().for_each(|(from, to)| order(from, to)),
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
        let ([a, b], x) = (streams(), allocate(1024));
        let (every_other, atomic) =
            (Kernel::new("((char*)p)[2 * t] = 1;"), Kernel::new("atomicAdd(p, p[9]);"));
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
fn a_race_is_seen_through_an_alias() {
    on_each_schedule(|sim| {
        let ([a, b], [first, second]) = (streams(), aliases());
        fill(a, first + 70_000, 1);
        fill(b, second + 70_016, 2);
        assert_eq!(sim.take_reports(), []);
        fill(b, second + 69_988, 2);
        assert_reports(sim, Race, &[]);
    });
}

#[test]
fn devices_race_on_pinned_memory() {
    on_each_schedule(|sim| {
        let pinned: *mut c_void = made!(cuMemHostAlloc(16, 1));
        for device in [0, 1] {
            open(device);
            fill(streams::<1>()[0], pinned.addr() as u64, 1);
        }
        assert_reports(sim, Race, &[]);
    });
}

#[test]
fn the_branches_of_a_graph_race() {
    on_each_schedule(|sim| {
        let ([a, b], x) = (streams(), allocate(16));
        let graph = capture(a, || {
            order(a, b);
            [a, b].into_iter().for_each(|stream| fill(stream, x, 1));
            order(b, a);
        });
        ok!(cuGraphLaunch(graph, a));
        assert_reports(sim, Race, &["branch 1 of a graph"]);
    });
}

#[test]
fn pooled_memory_is_not_there_before_its_allocation() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        fill(b, made!(cuMemAllocAsync(16, a)), 1);
        assert_reports(sim, Race, &["no order after its allocation"]);
    });
}
